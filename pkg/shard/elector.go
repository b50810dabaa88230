package shard

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kvfleet/kvfleet/internal/leases"
)

var errNotOurs = errors.New("the shard is not this replica's to take")

// elector runs the election of one shard for as long as the replica lives. It does so even for a
// shard that it does not want, because a Lease's expiry counts from when it is first seen.
type elector struct {
	resourcelock.Interface
	index int
	// serve is called with each new Ownership, and returns when that has ended.
	serve func(*Ownership)
	// onLapse is called when an Ownership ends without having been given up.
	onLapse func()

	wanted atomic.Bool
	mu     sync.Mutex
	// round ends the current election round, which releases the Lease if it is held.
	round      context.CancelFunc
	hurried    bool
	owned      *Ownership
	lastHolder string
	// base is the parent of each Ownership's context.
	base context.Context
}

// run holds one election round after another until ctx ends, and then drains and releases the shard.
func (e *elector) run(ctx context.Context) {
	e.base = context.WithoutCancel(ctx)
	stop := context.AfterFunc(ctx, func() { e.want(false, true) })
	defer stop()
	for {
		round, cancel := context.WithCancel(logr.NewContext(e.base, logr.Discard()))
		e.mu.Lock()
		e.round = cancel
		e.mu.Unlock()
		if ctx.Err() != nil {
			cancel()
			return
		}
		leaderelection.RunOrDie(round, leaderelection.LeaderElectionConfig{
			Lock: e, LeaseDuration: leases.Duration, RenewDeadline: writeWindow, RetryPeriod: renewPeriod, ReleaseOnCancel: true,
			// Ownership follows the lock's writes instead: the callbacks miss a Lease retaken after a freeze.
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
		})
		cancel()
		e.disown()
	}
}

// want says whether the replica should hold the shard. With now set, a round that is only waiting
// starts over, and so tries at once and not at its next turn.
func (e *elector) want(wanted, now bool) {
	e.wanted.Store(wanted)
	e.mu.Lock()
	owned, round, hurried := e.owned, e.round, e.hurried
	e.hurried = now
	e.mu.Unlock()
	switch {
	case round == nil:
	case owned == nil && now && (!hurried || !wanted):
		round()
	case owned != nil && !wanted:
		go func() { owned.drain(); round() }()
	}
}

// disown ends the Ownership, if there is one, and waits for its work.
func (e *elector) disown() {
	e.mu.Lock()
	owned := e.owned
	e.owned = nil
	e.mu.Unlock()
	if owned != nil {
		if e.wanted.Load() {
			e.onLapse()
		}
		owned.drain()
	}
}

func (e *elector) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, leases.RequestTimeout)
	defer cancel()
	record, raw, err := e.Interface.Get(ctx)
	if err == nil {
		e.lastHolder = record.HolderIdentity
	}
	return record, raw, err
}

func (e *elector) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return e.write(ctx, record, e.Interface.Create)
}

func (e *elector) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return e.write(ctx, record, e.Interface.Update)
}

func (e *elector) write(ctx context.Context, record resourcelock.LeaderElectionRecord, send func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	e.mu.Lock()
	owned := e.owned
	e.mu.Unlock()
	releasing := record.HolderIdentity == ""
	if releasing {
		e.disown()
	}
	// The library would release a Lease that has passed to someone else since it last looked.
	if releasing && e.lastHolder != e.Identity() || !releasing && owned == nil && !e.wanted.Load() {
		return errNotOurs
	}
	ctx, cancel := context.WithTimeout(ctx, leases.RequestTimeout)
	defer cancel()
	sent := time.Now()
	if err := send(ctx, record); err != nil || releasing {
		return err
	}
	if owned == nil || !owned.extend(sent) && e.wanted.Load() {
		e.disown()
		owned = newOwnership(e.base, e.index, sent)
		e.mu.Lock()
		e.owned = owned
		e.mu.Unlock()
		go e.serve(owned)
	}
	return nil
}
