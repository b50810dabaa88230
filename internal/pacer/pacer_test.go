package pacer

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// These tests run on synctest's clock, so the load of the machine does not matter.

func TestCallersSlowDownWhileThereIsUrgentWork(t *testing.T) {
	// Each step takes 1 s, so the last one begins when the callers have waited for 3 s.
	busyInStep := []bool{false, true, false, true}
	for yieldFor, wantInStep := range map[time.Duration][]int64{
		0:               {100, 10, 100, 10},
		3 * time.Second: {100, 10, 100, 100},
	} {
		synctest.Test(t, func(t *testing.T) {
			var busy atomic.Bool
			var turns atomic.Int64
			var callers sync.WaitGroup
			defer callers.Wait()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			p := New(Options{PerSecond: 200, AtOnce: 1, Busy: busy.Load, YieldFor: yieldFor})
			for range 1000 {
				callers.Go(func() { p.Do(ctx, func() { turns.Add(1) }) })
			}
			for step, want := range wantInStep {
				busy.Store(busyInStep[step])
				time.Sleep(time.Second / 2) // uses up the burst, and the cost of the caller in front
				synctest.Wait()
				before := turns.Load()
				time.Sleep(time.Second / 2)
				synctest.Wait()
				if got := turns.Load() - before; got < want-1 || got > want+1 {
					t.Errorf("YieldFor %v, step %d: %d turns in half a second, want %d", yieldFor, step, got, want)
				}
			}
		})
	}
}

func TestCallsThatHangHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := New(Options{PerSecond: 100, AtOnce: 2}), time.Now()
		for range 2 {
			go p.Do(t.Context(), func() { <-t.Context().Done() })
		}
		synctest.Wait()
		p.Wait(t.Context())
		if took := time.Since(start); took != slowAfter {
			t.Errorf("the next turn came after %v, want %v", took, slowAfter)
		}
	})
}
