package provider

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestFirstConnectionsSlowDownOnlyWhileTheProgramIsBusy(t *testing.T) {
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
		time.Sleep(time.Second) // uses up the burst

		for _, step := range []struct {
			busy bool
			want int64
		}{{false, 200}, {true, 20}, {false, 200}} {
			busy.Store(step.busy)
			time.Sleep(100 * time.Millisecond) // the caller in front still has the earlier cost
			synctest.Wait()
			before := connected.Load()
			time.Sleep(time.Second)
			synctest.Wait()
			if got := connected.Load() - before; got < step.want-1 || got > step.want+1 {
				t.Errorf("busy %v: %d connections in a second, want %d", step.busy, got, step.want)
			}
		}
	})
}
