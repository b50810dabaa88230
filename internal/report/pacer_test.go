package report

import (
	"testing"
	"testing/synctest"
	"time"
)

// These tests run on synctest's clock, so the load of the machine does not matter.

func TestWritesSlowDownBehindSlices(t *testing.T) {
	for busy, perSecond := range map[bool]int{false: idleRate, true: busyRate} {
		synctest.Test(t, func(t *testing.T) {
			p, start := newPacer(func() bool { return busy }), time.Now()
			for range 10 * perSecond {
				p.do(t.Context(), func() {})
			}
			if took := time.Since(start).Round(time.Second); took != 10*time.Second {
				t.Errorf("with busy=%v, %d writes took %v", busy, 10*perSecond, took)
			}
		})
	}
}

func TestWritesThatHangHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := newPacer(nil), time.Now()
		for range writesAtOnce {
			go p.do(t.Context(), func() { <-t.Context().Done() })
		}
		synctest.Wait()
		p.do(t.Context(), func() {})
		if took := time.Since(start); took != slowWrite {
			t.Errorf("the next write came after %v, want %v", took, slowWrite)
		}
	})
}
