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
)

var errNotOurs = errors.New("the shard is not this replica's to take")

// elector runs the election of one shard for as long as the replica lives. It does so even for a
// shard that it does not want, because a Lease's expiry counts from when it is first seen.
type elector struct {
	resourcelock.Interface
	index int
	// serve is called with each new term, and returns when the term has ended.
	serve func(*Term)
	// onLapse is called when a term ends without having been given up.
	onLapse func()

	wanted atomic.Bool
	mu     sync.Mutex
	// round ends the current election round, which releases the Lease if it is held.
	round      context.CancelFunc
	hurried    bool
	term       *Term
	lastHolder string
	terms      context.Context
}

// run holds one election round after another until ctx ends, and then drains and releases the shard.
func (e *elector) run(ctx context.Context) {
	e.terms = context.WithoutCancel(ctx)
	stop := context.AfterFunc(ctx, func() { e.want(false, true) })
	defer stop()
	for {
		round, cancel := context.WithCancel(logr.NewContext(e.terms, logr.Discard()))
		e.mu.Lock()
		e.round = cancel
		e.mu.Unlock()
		if ctx.Err() != nil {
			cancel()
			return
		}
		leaderelection.RunOrDie(round, leaderelection.LeaderElectionConfig{
			Lock: e, LeaseDuration: LeaseDuration, RenewDeadline: writeWindow, RetryPeriod: renewPeriod, ReleaseOnCancel: true,
			// Terms follow the lock's writes instead: the callbacks miss a Lease retaken after a freeze.
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
		})
		cancel()
		e.endTerm()
	}
}

// want says whether the replica should hold the shard. With now set, a round that is only waiting
// starts over, and so tries at once and not at its next turn.
func (e *elector) want(wanted, now bool) {
	e.wanted.Store(wanted)
	e.mu.Lock()
	term, round, hurried := e.term, e.round, e.hurried
	e.hurried = now
	e.mu.Unlock()
	switch {
	case round == nil:
	case term == nil && now && (!hurried || !wanted):
		round()
	case term != nil && !wanted:
		go func() { term.drain(); round() }()
	}
}

// endTerm ends the term, if there is one, and waits for its work.
func (e *elector) endTerm() {
	e.mu.Lock()
	term := e.term
	e.term = nil
	e.mu.Unlock()
	if term != nil {
		if e.wanted.Load() {
			e.onLapse()
		}
		term.drain()
	}
}

func (e *elector) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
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
	term := e.term
	e.mu.Unlock()
	releasing := record.HolderIdentity == ""
	if releasing {
		e.endTerm()
	}
	// The library would release a Lease that has passed to someone else since it last looked.
	if releasing && e.lastHolder != e.Identity() || !releasing && term == nil && !e.wanted.Load() {
		return errNotOurs
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	sent := time.Now()
	if err := send(ctx, record); err != nil || releasing {
		return err
	}
	if term == nil || !term.extend(sent) && e.wanted.Load() {
		e.endTerm()
		term = newTerm(e.terms, e.index, sent)
		e.mu.Lock()
		e.term = term
		e.mu.Unlock()
		go e.serve(term)
	}
	return nil
}
