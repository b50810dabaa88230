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

// elector runs client-go's leader election for one shard, for as long as the replica lives. It wraps the
// election's lock, so that it can refuse a shard that the replica does not want, and so that an Ownership
// follows each write of the Lease. The election's callbacks would miss a Lease that is taken again after
// the process was frozen.
type elector struct {
	resourcelock.Interface
	index int
	// serve is called on a new goroutine with each new Ownership.
	serve func(*Ownership)
	// onLapse is called when an Ownership ends without having been given up.
	onLapse func()

	wanted atomic.Bool
	// expired is the shard's Lease if the Gate has seen it expire, and otherwise nil.
	expired atomic.Pointer[leases.Lease]

	// parent is the parent of each Ownership's context.
	parent context.Context
	// lastHolder is the holder that the last Get found.
	lastHolder string

	mu sync.Mutex
	// endRound ends the current election round, which releases the Lease if it is held.
	endRound context.CancelFunc
	// triedAtOnce says that a round has been restarted since the Lease became available.
	triedAtOnce bool
	// acquiring says that a write which would acquire the Lease is under way.
	acquiring bool
	owned     *Ownership
}

// run holds one election round after another until ctx ends, and then drains and releases the shard.
func (e *elector) run(ctx context.Context) {
	e.parent = context.WithoutCancel(ctx)
	stop := context.AfterFunc(ctx, e.stop)
	defer stop()
	for {
		round, endRound := context.WithCancel(logr.NewContext(e.parent, logr.Discard()))
		e.mu.Lock()
		e.endRound = endRound
		e.mu.Unlock()
		if ctx.Err() != nil {
			endRound()
			return
		}
		leaderelection.RunOrDie(round, leaderelection.LeaderElectionConfig{
			Lock:            e,
			LeaseDuration:   leases.Duration,
			RenewDeadline:   writeWindow,
			RetryPeriod:     renewPeriod,
			ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(context.Context) {},
				OnStoppedLeading: func() {},
			},
		})
		endRound()
		e.endOwnership()
	}
}

// compete makes the replica take the shard, or keep it. available says that nobody holds the Lease. The
// round is then restarted, so that it tries at once and not after its retry period.
func (e *elector) compete(available bool) {
	e.wanted.Store(true)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.acquiring {
		return // the end of the round would release the Lease again, and that would count as a lapse
	}
	waiting := e.owned == nil && e.endRound != nil
	if waiting && available && !e.triedAtOnce {
		e.endRound()
	}
	e.triedAtOnce = available
}

// resign makes the replica give the shard up if it holds it, and not take it. It does not wait. The election reads
// the Lease before it releases it, and the shard is served until then.
func (e *elector) resign() {
	e.wanted.Store(false)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.triedAtOnce = false
	if e.owned != nil {
		e.endRound()
	}
}

// stop is resign, but also ends a round that is only waiting, so that run can return.
func (e *elector) stop() {
	e.wanted.Store(false)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.endRound != nil {
		e.endRound()
	}
}

// ownership returns nil unless the replica holds the Lease, or did until its last renewal lapsed.
func (e *elector) ownership() *Ownership {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.owned
}

// endOwnership ends the Ownership, if there is one, and waits for its work.
func (e *elector) endOwnership() {
	e.mu.Lock()
	owned := e.owned
	e.owned = nil
	e.mu.Unlock()
	if owned == nil {
		return
	}
	if e.wanted.Load() {
		e.onLapse()
	}
	owned.drain()
}

// Get implements resourcelock.Interface. It shows a Lease that the Gate has seen expire as released. The
// election reads the Lease less often than the Gate, and would notice the expiry several seconds later.
func (e *elector) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, leases.RequestTimeout)
	defer cancel()
	record, raw, err := e.Interface.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	e.lastHolder = record.HolderIdentity
	expired := e.expired.Load()
	if expired != nil && expired.Holder == record.HolderIdentity && expired.Renewed.Equal(record.RenewTime.Time) {
		record.HolderIdentity = ""
	}
	return record, raw, nil
}

// Create implements resourcelock.Interface.
func (e *elector) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return e.acquireOrRenew(ctx, func(ctx context.Context) error { return e.Interface.Create(ctx, record) })
}

// Update implements resourcelock.Interface.
func (e *elector) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	send := func(ctx context.Context) error { return e.Interface.Update(ctx, record) }
	if record.HolderIdentity == "" {
		return e.release(ctx, send)
	}
	return e.acquireOrRenew(ctx, send)
}

func (e *elector) release(ctx context.Context, send func(context.Context) error) error {
	e.endOwnership()
	// The library would also release a Lease that another replica has taken meanwhile.
	if e.lastHolder != e.Identity() {
		return errNotOurs
	}
	// The wait for the Ownership's work may have used up the library's deadline.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leases.RequestTimeout)
	defer cancel()
	return send(ctx)
}

func (e *elector) acquireOrRenew(round context.Context, send func(context.Context) error) error {
	owned := e.ownership()
	if owned == nil {
		if err := e.beginAcquiring(round); err != nil {
			return err
		}
		defer e.endAcquiring()
	}
	// The end of the round must not abandon this write. The server would still carry it out, the release that
	// follows would fail with a conflict, and the next owner would have to wait for the Lease to expire.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(round), leases.RequestTimeout)
	defer cancel()
	sent := time.Now()
	if err := send(ctx); err != nil {
		return err
	}
	if owned != nil {
		// If the Ownership has lapsed meanwhile, this write has acquired the Lease anew.
		replaces := !owned.extend(sent) && e.beginAcquiring(round) == nil
		if !replaces {
			return nil
		}
		defer e.endAcquiring()
		e.endOwnership()
	}
	owned = newOwnership(e.parent, e.index, sent)
	e.mu.Lock()
	e.owned = owned
	e.mu.Unlock()
	go e.serve(owned)
	return nil
}

// beginAcquiring fails if the shard is not wanted, or the round has ended.
func (e *elector) beginAcquiring(round context.Context) error {
	if !e.wanted.Load() {
		return errNotOurs
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.acquiring = round.Err() == nil
	return round.Err()
}

func (e *elector) endAcquiring() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.acquiring = false
}
