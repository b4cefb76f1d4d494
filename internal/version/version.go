// Package version tells which build is running.
package version

import (
	"cmp"
	"runtime/debug"
	"sync"
)

// stamp is set by release builds, with -ldflags -X.
var stamp string

// String returns the release's version, or else the module version that Go recorded.
func String() string { return version() }

// Reading the build's record parses every dependency, and each Compute request asks for the version.
var version = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		return cmp.Or(stamp, info.Main.Version, "devel")
	}
	return cmp.Or(stamp, "devel")
})
