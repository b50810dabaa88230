package shard

import (
	"context"
	"sync"
	"time"

	"github.com/kvfleet/kvfleet/internal/kube"
)

const (
	// writeWindow is how long after a renewal the holder may write. The rest of the Lease's duration is a
	// safety margin.
	writeWindow = 10 * time.Second
	renewPeriod = 2 * time.Second
	// drainTime is how long running work may take to finish before its shard is given up.
	drainTime = time.Second
)

// Ownership is one uninterrupted period of holding a shard's Lease. Once it has lapsed, no renewal extends
// it: another replica may have served the shard meanwhile, so everything about it must be read again.
type Ownership struct {
	// Index is the shard's number.
	Index int

	ctx    context.Context
	cancel context.CancelFunc

	mu sync.Mutex
	// until is the end of the write window. It is zero in a dry run, which holds no Lease.
	until    time.Time
	expiry   *time.Timer
	draining bool
	writers  sync.WaitGroup
}

// newOwnership starts an Ownership whose Lease was written at renewed. With the zero time it never lapses.
func newOwnership(ctx context.Context, index int, renewed time.Time) *Ownership {
	o := &Ownership{Index: index}
	o.ctx, o.cancel = context.WithCancel(kube.WithFence(ctx, o.fresh))
	if !renewed.IsZero() {
		o.until = renewed.Add(writeWindow)
		o.expiry = time.AfterFunc(time.Until(o.until), o.cancel)
	}
	return o
}

// Context ends with the Ownership, which is before another replica can take the Lease.
func (o *Ownership) Context() context.Context { return o.ctx }

// Begin admits one piece of work that may write, unless the Ownership is draining or has ended. The work must
// use ctx, and the Lease is not released until done is called.
func (o *Ownership) Begin() (ctx context.Context, done func(), admitted bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.draining || o.lapsed() {
		return nil, nil, false
	}
	o.writers.Add(1)
	return o.ctx, o.writers.Done, true
}

// extend records a renewal that was sent at the given time, and reports whether the Ownership goes on.
func (o *Ownership) extend(renewed time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.lapsed() {
		return false
	}
	o.until = renewed.Add(writeWindow)
	o.expiry.Reset(time.Until(o.until))
	return true
}

func (o *Ownership) fresh() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.lapsed()
}

// lapsed reads the clock itself, because the timer has not fired yet when a frozen process resumes. It
// checks the wall clock too, because the monotonic clock stops while a machine is suspended.
func (o *Ownership) lapsed() bool {
	now := time.Now()
	windowEnded := now.After(o.until) || now.Round(0).After(o.until.Round(0))
	if windowEnded && !o.until.IsZero() {
		o.cancel()
	}
	return o.ctx.Err() != nil
}

// drain admits no more work, waits for what is under way, and ends the Ownership.
func (o *Ownership) drain() {
	o.mu.Lock()
	o.draining = true
	o.mu.Unlock()
	deadline := time.AfterFunc(drainTime, o.cancel)
	defer deadline.Stop()
	o.writers.Wait()
	o.cancel()
}
