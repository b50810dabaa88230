package provider

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestFirstConnectionsSlowDownBrieflyWhileTheProgramIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var busy atomic.Bool
		var connected atomic.Int64
		var tenants sync.WaitGroup
		defer tenants.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		pacer := newConnectPacer(busy.Load)
		for range 1000 {
			tenants.Go(func() {
				pacer.wait(ctx)
				connected.Add(1)
			})
		}
		// Each step takes 1 s, so the last one begins when the callers have waited for yieldFor.
		for i, step := range []struct {
			busy bool
			want int64
		}{{false, 100}, {true, 10}, {false, 100}, {true, 100}} {
			busy.Store(step.busy)
			time.Sleep(time.Second / 2) // uses up the burst, and the cost of the caller in front
			synctest.Wait()
			before := connected.Load()
			time.Sleep(time.Second / 2)
			synctest.Wait()
			if got := connected.Load() - before; got < step.want-1 || got > step.want+1 {
				t.Errorf("step %d: %d connections in half a second, want %d", i, got, step.want)
			}
		}
	})
}
