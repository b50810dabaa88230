// Package pacer spaces out work that is less urgent than writing slices, and slows it down while they are written.
package pacer

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// busyCost is how many turns a call takes while there is more urgent work.
	busyCost = 10
	// slowAfter is how long a call counts towards Options.AtOnce. One that hangs then holds up no other.
	slowAfter = 500 * time.Millisecond
)

// Options size a Pacer.
type Options struct {
	// PerSecond is the rate of turns.
	PerSecond rate.Limit
	// AtOnce is how many calls may be under way, so that a slow server gets fewer.
	AtOnce int
	// Busy reports whether there is more urgent work. It may be nil.
	Busy func() bool
	// YieldFor, unless zero, is how long a caller yields to that work.
	YieldFor time.Duration
}

// Pacer gives its callers their turns in order.
type Pacer struct {
	options Options
	// slots keeps all but a few callers from the limiter, so that each one's cost is decided as late as possible.
	slots   chan struct{}
	limiter *rate.Limiter
}

// New returns a Pacer.
func New(options Options) *Pacer {
	return &Pacer{
		options: options,
		slots:   make(chan struct{}, options.AtOnce),
		limiter: rate.NewLimiter(options.PerSecond, 2*busyCost),
	}
}

// Do calls work when its turn has come, unless ctx ends first.
func (p *Pacer) Do(ctx context.Context, work func()) {
	began := time.Now()
	select {
	case p.slots <- struct{}{}:
	case <-ctx.Done():
		return
	}
	freeSlot := sync.OnceFunc(func() { <-p.slots })
	defer freeSlot()
	if p.limiter.WaitN(ctx, p.costAfter(time.Since(began))) != nil {
		return
	}
	defer time.AfterFunc(slowAfter, freeSlot).Stop()
	work()
}

// Wait returns when the caller's turn has come, or ctx has ended.
func (p *Pacer) Wait(ctx context.Context) { p.Do(ctx, func() {}) }

func (p *Pacer) costAfter(waited time.Duration) int {
	yields := p.options.YieldFor == 0 || waited < p.options.YieldFor
	if yields && p.options.Busy != nil && p.options.Busy() {
		return busyCost
	}
	return 1
}
