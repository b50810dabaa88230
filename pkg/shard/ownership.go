package shard

import (
	"context"
	"sync"
	"time"

	"github.com/kvfleet/kvfleet/internal/kube"
)

const (
	// writeWindow is how long after a renewal its holder may write. The rest of the Lease is margin.
	writeWindow = 10 * time.Second
	renewPeriod = 2 * time.Second
	// drainTime is what work under way gets to finish before a shard is given up.
	drainTime = time.Second
)

// Ownership is one unbroken stretch of holding a shard's Lease. Once it has lapsed no renewal revives
// it: another replica may have served the shard meanwhile, so everything about it must be read again.
type Ownership struct {
	// Index is the shard's number.
	Index int

	ctx    context.Context
	cancel context.CancelFunc

	mu sync.Mutex
	// until is when the last renewal stops counting. It is zero in a dry run, which holds no Lease.
	until    time.Time
	expiry   *time.Timer
	draining bool
	writers  sync.WaitGroup
}

// newOwnership takes the zero time for an Ownership that needs no renewal.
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

// Begin admits one piece of work that may write, unless the shard is being given up. The work must use
// ctx, and the Lease is not released until done is called.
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

// lapsed does not rely on the timer, which has yet to fire when a frozen process wakes. It asks the
// wall clock too, because the monotonic one stands still while a machine is suspended.
func (o *Ownership) lapsed() bool {
	if now := time.Now(); !o.until.IsZero() && (now.After(o.until) || now.Round(0).After(o.until.Round(0))) {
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
