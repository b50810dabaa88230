package shard

import (
	"context"
	"sync"
	"time"
)

// Term is one unbroken stretch of holding a shard. Once it has lapsed no renewal revives it: another
// replica may have served the shard meanwhile, so everything known about it must be read again.
type Term struct {
	Index int

	ctx    context.Context
	cancel context.CancelFunc
	// forever is for a dry run, which holds no Lease.
	forever bool

	mu       sync.Mutex
	until    time.Time
	draining bool
	writers  sync.WaitGroup
}

func newTerm(ctx context.Context, index int, renewed time.Time) *Term {
	t := &Term{Index: index, until: renewed.Add(writeWindow)}
	t.ctx, t.cancel = context.WithCancel(ctx)
	return t
}

// Context ends with the term.
func (t *Term) Context() context.Context { return t.ctx }

// Begin admits one piece of work that may write, unless the term is over. Its context ends before
// the Lease can expire, and the Lease is not released until done is called.
func (t *Term) Begin() (ctx context.Context, done func(), admitted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.forever {
		t.until = time.Now().Add(writeWindow)
	}
	if t.draining || t.lapsed() {
		return nil, nil, false
	}
	t.writers.Add(1)
	ctx, cancel := context.WithDeadline(t.ctx, t.until)
	return ctx, func() { cancel(); t.writers.Done() }, true
}

// extend records a renewal that was sent at the given time, and reports whether the term goes on.
func (t *Term) extend(renewed time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lapsed() {
		return false
	}
	t.until = renewed.Add(writeWindow)
	return true
}

// lapsed asks the wall clock too, because the monotonic one stands still while a machine is suspended.
func (t *Term) lapsed() bool {
	if now := time.Now(); now.After(t.until) || now.Round(0).After(t.until.Round(0)) {
		t.cancel()
	}
	return t.ctx.Err() != nil
}

// drain admits no more work, gives what is under way a moment, and ends the term.
func (t *Term) drain() {
	t.mu.Lock()
	t.draining = true
	t.mu.Unlock()
	patience := time.AfterFunc(time.Second, t.cancel)
	defer patience.Stop()
	t.writers.Wait()
	t.cancel()
}
