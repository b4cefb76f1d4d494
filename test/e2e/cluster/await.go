//go:build e2e

package cluster

import (
	"context"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	pollInterval = 250 * time.Millisecond
	// awaitLimit is far above what any step takes, since the machine may be busy.
	awaitLimit = 4 * time.Minute
)

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Await calls check until it returns nil. If that takes minutes, the test ends with check's last error.
func Await(t testing.TB, what string, check func() error) {
	t.Helper()
	// Not the test's context, which has ended by the time that clean-ups wait.
	ctx, cancel := context.WithTimeout(context.Background(), awaitLimit)
	defer cancel()
	Must(t, Poll(ctx, what, check))
}

// Unless returns nil if ok, and otherwise an error that says how things stand.
func Unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Poll is Await outside a test.
func Poll(ctx context.Context, what string, check func() error) error {
	var last error
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("gave up waiting for %s: %w", what, last)
	}
	return nil
}
