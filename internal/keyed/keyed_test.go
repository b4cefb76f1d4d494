package keyed

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTheSameKeyWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := NewLimiter[string](2)
		acquire := func(key string) (func(), error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return limiter.Acquire(ctx, key)
		}
		var releases []func()
		for _, key := range []string{"a", "a", "b"} {
			release, err := acquire(key)
			if err != nil {
				t.Fatal(err)
			}
			releases = append(releases, release)
		}
		if _, err := acquire("a"); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a third holder got %v, want to wait until its deadline", err)
		}
		time.AfterFunc(time.Second, releases[0])
		release, err := acquire("a")
		if err != nil {
			t.Fatalf("after a release: %v", err)
		}
		for _, release := range append(releases[1:], release) {
			release()
		}
		synctest.Wait()
		if n := len(limiter.gates); n != 0 {
			t.Errorf("%d idle keys are still in memory", n)
		}
	})
}
