package report

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// writesAtOnce is how many writes a pacer has under way, so that a slow server gets fewer.
	writesAtOnce = 2
	// slowWrite is how long a write counts towards writesAtOnce. One that hangs then holds up no other.
	slowWrite = 500 * time.Millisecond
	// The rates are in turns a second, while no slice is being written and while one is.
	idleRate = 100
	busyRate = 10
)

// pacer spaces out writes that are less urgent than those of slices. Callers get their turns in order.
type pacer struct {
	slots      chan struct{}
	limiter    *rate.Limiter
	slicesBusy func() bool
}

func newPacer(slicesBusy func() bool) *pacer {
	return &pacer{
		slots:      make(chan struct{}, writesAtOnce),
		limiter:    rate.NewLimiter(idleRate, idleRate/busyRate),
		slicesBusy: slicesBusy,
	}
}

// do calls write when its turn has come, unless ctx ends first.
func (p *pacer) do(ctx context.Context, write func()) {
	select {
	case p.slots <- struct{}{}:
	case <-ctx.Done():
		return
	}
	freeSlot := sync.OnceFunc(func() { <-p.slots })
	defer freeSlot()

	cost := 1
	if p.slicesBusy != nil && p.slicesBusy() {
		cost = idleRate / busyRate
	}
	if p.limiter.WaitN(ctx, cost) != nil {
		return
	}
	defer time.AfterFunc(slowWrite, freeSlot).Stop()
	write()
}
