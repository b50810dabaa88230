package lab

import (
	"context"
	"fmt"
	"time"
)

const (
	// Patience bounds whatever should follow from an event at once, on a machine that is busy.
	Patience = 40 * time.Second

	startLimit   = 3 * time.Minute
	pollInterval = 100 * time.Millisecond
)

// Check returns nil while something holds, and otherwise says what was found instead.
type Check = func() error

// Poll returns nil as soon as check does, or check's last error once limit has passed.
func Poll(ctx context.Context, limit time.Duration, check Check) error {
	deadline := time.Now().Add(limit)
	for pause := pollInterval / 8; ; pause = min(2*pause, 2*pollInterval) {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// All holds when each of checks does.
func All(checks ...Check) Check {
	return func() error {
		for _, check := range checks {
			if err := check(); err != nil {
				return err
			}
		}
		return nil
	}
}

// Equal compares two values as they print, so a nil slice or map equals an empty one.
func Equal[V any](what string, got, want V) error {
	if g, w := fmt.Sprintf("%v", got), fmt.Sprintf("%v", want); g != w {
		return fmt.Errorf("%s: got %.1000s, want %.1000s", what, g, w)
	}
	return nil
}

// Eventually waits until all checks hold together.
func (f *Fleet) Eventually(checks ...Check) {
	f.T.Helper()
	f.Within(Patience, checks...)
}

// Within is Eventually with another limit.
func (f *Fleet) Within(limit time.Duration, checks ...Check) {
	f.T.Helper()
	if err := Poll(f.Lab.ctx, limit, All(checks...)); err != nil {
		f.T.Fatalf("not within %v: %v", limit, err)
	}
}

// Consistently requires all checks to hold throughout period.
func (f *Fleet) Consistently(period time.Duration, checks ...Check) {
	f.T.Helper()
	f.Must(Steady(period, checks...))
}

// Steady returns nil if all checks hold throughout period, and otherwise the first error.
func Steady(period time.Duration, checks ...Check) error {
	for start := time.Now(); time.Since(start) < period; time.Sleep(pollInterval) {
		if err := All(checks...)(); err != nil {
			return fmt.Errorf("no longer holds after %v: %w", time.Since(start).Round(time.Millisecond), err)
		}
	}
	return nil
}
