package controller_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/queue"
	"github.com/kvfleet/kvfleet/internal/testworld"
	"github.com/kvfleet/kvfleet/internal/writer"
)

var (
	options   = controller.Options{Queue: queue.Options{Name: "test", Workers: 1, PerTenant: 1}}
	errBroken = errors.New("broken")
)

const firstBackoff = 25 * time.Millisecond

// reconcileTimes adds a key and returns when it is reconciled in the next hour. Only the first reconcile calls first.
func reconcileTimes(r *testworld.Replica, first controller.ReconcileFunc[string]) (times []time.Duration) {
	start := time.Now()
	c := controller.New(options, func(ctx context.Context, w *controller.Work, key string) (time.Duration, error) {
		times = append(times, time.Since(start))
		if len(times) > 1 {
			return 0, nil
		}
		return first(ctx, w, key)
	})
	c.Add(r.Owner, "key")
	time.Sleep(time.Hour)
	synctest.Wait()
	return times
}

func TestWhenAKeyIsReconciledAgain(t *testing.T) {
	contested := func(wait time.Duration) error { return fmt.Errorf("write: %w", &writer.Contested{Wait: wait}) }
	for _, test := range []struct {
		name    string
		recheck time.Duration
		err     error
		// want is zero for never.
		want time.Duration
	}{
		{name: "a success"},
		{name: "a recheck", recheck: time.Second, want: time.Second},
		{name: "an error", err: errBroken, want: firstBackoff},
		{name: "Retry-After", recheck: time.Second, err: apierrors.NewTooManyRequests("", 7), want: 7 * time.Second},
		{name: "a contest", err: contested(time.Minute), want: time.Minute},
		{name: "a contest keeps a recheck", recheck: time.Second, err: contested(time.Minute), want: time.Second},
		{name: "a contest ends before a recheck", recheck: time.Minute, err: contested(time.Second), want: time.Second},
		{name: "two contests", err: errors.Join(contested(time.Minute), contested(time.Second)), want: time.Second},
		{
			name: "a contest keeps the other errors",
			err:  errors.Join(errors.Join(contested(time.Minute), errBroken), contested(time.Minute)),
			want: firstBackoff,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			testworld.WithReplica(t, func(r *testworld.Replica) {
				got := reconcileTimes(r, func(context.Context, *controller.Work, string) (time.Duration, error) {
					return test.recheck, test.err
				})
				if want := slices.Compact([]time.Duration{0, test.want}); !slices.Equal(got, want) {
					r.Errorf("reconciled at %v, want %v", got, want)
				}
			})
		})
	}
}

func TestAPanicIsRetriedLikeAnError(t *testing.T) {
	testworld.WithReplica(t, func(r *testworld.Replica) {
		got := reconcileTimes(r, func(context.Context, *controller.Work, string) (time.Duration, error) {
			panic("bug")
		})
		if !slices.Equal(got, []time.Duration{0, firstBackoff}) {
			r.Errorf("reconciled at %v", got)
		}
	})
}

func TestALostShardEndsAReconcileForGood(t *testing.T) {
	testworld.WithReplica(t, func(r *testworld.Replica) {
		var ended error
		got := reconcileTimes(r, func(ctx context.Context, _ *controller.Work, _ string) (time.Duration, error) {
			r.LoseShard()
			<-ctx.Done()
			ended = ctx.Err()
			return time.Second, errBroken
		})
		if len(got) != 1 || !errors.Is(ended, context.Canceled) {
			r.Errorf("reconciled at %v, and its context ended with %v", got, ended)
		}
	})
}

func TestWhichTenantsAreReconciled(t *testing.T) {
	for _, test := range []struct {
		name, invalid, takeover string
		ignoresPolicy, want     bool
	}{
		{name: "an ordinary one", want: true},
		{name: "an invalid policy", invalid: "why"},
		{name: "an invalid policy that the controller ignores", invalid: "why", ignoresPolicy: true, want: true},
		{name: "one that was handed back", takeover: names.HandBack, ignoresPolicy: true},
	} {
		testworld.WithReplica(t, func(r *testworld.Replica) {
			r.Owner.Spec().Invalid, r.Owner.Spec().Takeover = test.invalid, test.takeover
			options, reconciled := options, false
			options.IgnoresPolicy = test.ignoresPolicy
			c := controller.New(options, func(context.Context, *controller.Work, string) (time.Duration, error) {
				reconciled = true
				return 0, nil
			})
			c.Add(r.Owner, "key")
			synctest.Wait()
			if reconciled != test.want {
				r.Errorf("%s: reconciled: %v", test.name, reconciled)
			}
		})
	}
}

func TestOnlyServedWritesSpendTheTenantsBudget(t *testing.T) {
	for _, test := range []struct {
		name         string
		made, failed int
		spares       bool
		wantSpent    bool
	}{
		{name: "writes that were made", made: 30, wantSpent: true},
		{name: "writes that failed", failed: 30},
		{name: "writes that are not urgent", made: 30, spares: true},
	} {
		testworld.WithReplica(t, func(r *testworld.Replica) {
			r.Policy.Limits.WritesPerSecond, r.Policy.Limits.WriteBurst = 10, 10
			tenantDelay := make(chan time.Duration, 1)
			time.AfterFunc(time.Second, func() { tenantDelay <- r.Owner.WriteBudget().Delay() })
			got := reconcileTimes(r, func(_ context.Context, w *controller.Work, _ string) (time.Duration, error) {
				w.ToInfra.Made, w.ToTenant.Failed, w.SparesBudget = test.made, test.failed, test.spares
				return time.Millisecond, nil
			})
			if !slices.Equal(got, []time.Duration{0, 2 * time.Second}) {
				r.Errorf("%s: reconciled at %v, want a wait of 2s", test.name, got)
			}
			if spent := <-tenantDelay > 0; spent != test.wantSpent {
				r.Errorf("%s: the tenant's budget was spent: %v", test.name, spent)
			}
		})
	}
}
