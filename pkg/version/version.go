// Package version tells which build is running.
package version

import (
	"cmp"
	"runtime/debug"
)

// stamp is set by release builds, with -ldflags -X.
var stamp string

// String returns the release's version, or else the module version that Go recorded.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		return cmp.Or(stamp, info.Main.Version, "devel")
	}
	return cmp.Or(stamp, "devel")
}
