// Package need states a test's prerequisites. A missing one skips the test,
// unless PLATTER_NO_SKIP is set, as it is in CI: then the test fails.
package need

import (
	"os"
	"os/exec"
	"testing"
)

// That ends the test unless met. what completes the sentence "needs ...".
func That(t testing.TB, met bool, what string) {
	t.Helper()
	switch {
	case met:
	case os.Getenv("PLATTER_NO_SKIP") != "":
		t.Fatalf("needs %s", what)
	default:
		t.Skipf("needs %s", what)
	}
}

// Root ends the test unless it runs as root.
func Root(t testing.TB) {
	t.Helper()
	That(t, os.Geteuid() == 0, "root")
}

// Programs ends the test unless each one is on the PATH.
func Programs(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		_, err := exec.LookPath(name)
		That(t, err == nil, name)
	}
}
