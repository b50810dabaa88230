package shard

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kvfleet/kvfleet/internal/leases"
)

// A shard passes from one replica to the next in these steps:
//
//  1. Both compute that the shard is to move, because a replica has joined or is leaving.
//  2. The next owner preloads the shard, and then says so on its membership Lease.
//  3. The old owner, which has served the shard until then, finishes its writes and releases the Lease.
//  4. The next owner acquires the Lease, and serves the shard.
//
// Only the shard's Lease gives the right to write. The other steps just shorten the time in which nobody has it.

const (
	// The Leases are listed every rebalancePeriod, and every handoverPeriod while one of the replica's
	// shards is moving. A move that takes longer than maxHandoverTime is no longer followed that closely.
	rebalancePeriod, handoverPeriod = time.Second, 100 * time.Millisecond
	maxHandoverTime                 = 10 * time.Second
	// preloadTimeout is how long a shard is kept for a next owner that does not report it preloaded.
	preloadTimeout = 5 * time.Second
)

// shardState is what the Gate keeps about one shard.
type shardState struct {
	elector *elector
	// served is the last Ownership that was opened to the subscribers. It may have ended.
	served atomic.Pointer[Ownership]

	// The remaining fields belong to rebalance.
	// movingSince is zero unless the shard is moving to or from this replica.
	movingSince time.Time
	// preload is nil unless the shard is assigned to this replica and not served yet.
	preload *preload
}

// preload is one call of Options.Preload that is made before the shard is taken.
type preload struct {
	cancel context.CancelFunc
	done   atomic.Bool
}

// serving returns the Ownership under which the shard is served now, or nil.
func (s *shardState) serving() *Ownership {
	owned := s.served.Load()
	if owned == nil || owned.ctx.Err() != nil {
		return nil
	}
	return owned
}

// keepBalanced calls rebalance until ctx ends.
func (g *Gate) keepBalanced(ctx context.Context) {
	log, failing := logr.FromContextOrDiscard(ctx), false
	for ctx.Err() == nil {
		err := g.rebalance(ctx)
		switch {
		case ctx.Err() != nil:
		case err != nil && !failing:
			log.Error(err, "Cannot reach the Leases")
		case err == nil && failing:
			log.Info("Reached the Leases again")
		}
		failing = err != nil
		period := rebalancePeriod
		g.inHandover.Store(!failing && g.anyShardIsMoving())
		if g.InHandover() {
			period = handoverPeriod
		}
		select {
		case <-ctx.Done():
		case <-g.rebalanceRequests:
		case <-time.After(period):
		}
	}
}

// requestRebalance has keepBalanced go on at once.
func (g *Gate) requestRebalance() {
	select {
	case g.rebalanceRequests <- struct{}{}:
	default:
	}
}

// rebalance renews the replica's membership, lists all Leases, and decides which shards to hold.
func (g *Gate) rebalance(ctx context.Context) error {
	requests, cancel := context.WithTimeout(ctx, leases.RequestTimeout)
	defer cancel()
	if err := g.renewMembership(requests); err != nil {
		return err
	}
	observed, err := g.observeLeases(requests)
	if err != nil {
		return err
	}
	g.observed.Store(observed)
	owners := assign(g.layout.Count, observed.live)
	for index, owner := range owners {
		g.updatePreload(ctx, index, owner == g.identity)
		g.updateElector(index, owner, observed)
	}
	if owners[0] == g.identity {
		g.deleteAbandoned(requests, observed)
	}
	return nil
}

// updateElector takes, keeps or gives up a shard that should be owner's.
func (g *Gate) updateElector(index int, owner string, observed *observedLeases) {
	shard := &g.shards[index]
	assigned, held := owner == g.identity, shard.elector.ownership() != nil
	if assigned == held {
		shard.movingSince = time.Time{}
	} else if shard.movingSince.IsZero() {
		shard.movingSince = time.Now()
	}

	lease := observed.byName[g.layout.Name(leases.Ownership, index)]
	available := !observed.isLive(lease)
	if available {
		shard.elector.expired.Store(&lease.Lease)
	} else {
		shard.elector.expired.Store(nil)
	}

	nextOwnerIsPreloading := owner != "" && !observed.hasPreloaded(owner, index)
	switch {
	case assigned:
		shard.elector.compete(available)
	case shard.serving() != nil && nextOwnerIsPreloading && time.Since(shard.movingSince) < preloadTimeout:
		// Go on serving it.
	default:
		shard.elector.resign()
	}
}

// updatePreload preloads a shard from when it is assigned to this replica until it is served.
func (g *Gate) updatePreload(ctx context.Context, index int, assigned bool) {
	shard := &g.shards[index]
	wanted := assigned && shard.serving() == nil
	switch {
	case !wanted && shard.preload != nil:
		shard.preload.cancel()
		shard.preload = nil
	case wanted && shard.preload == nil:
		started := &preload{}
		ctx, started.cancel = context.WithCancel(ctx)
		shard.preload = started
		go func() {
			if g.load(ctx, index) {
				started.done.Store(true)
				g.requestRebalance()
			}
		}()
	}
}

// preloadedShards returns the shards that this replica waits for and could serve at once.
func (g *Gate) preloadedShards() (indexes []int) {
	for index := range g.shards {
		preload := g.shards[index].preload
		if preload != nil && preload.done.Load() {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// InHandover reports whether a shard is moving to or from this replica. A move counts for at most ten seconds.
func (g *Gate) InHandover() bool { return g.inHandover.Load() }

func (g *Gate) anyShardIsMoving() bool {
	for index := range g.shards {
		if time.Since(g.shards[index].movingSince) < maxHandoverTime {
			return true
		}
	}
	return false
}

// AfterHandover returns a context to run the manager with. When ctx ends, the replica hands its shards to
// the other replicas, and serves each until its next owner is ready. The returned context ends after that,
// within about six seconds. Without it the shards are released at once, and wait for their next owners.
func (g *Gate) AfterHandover(ctx context.Context) context.Context {
	delayed, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		defer cancel()
		g.leaving.Store(true)
		if !g.hasOtherMembers() {
			return
		}
		g.requestRebalance()
		handedOver := func(context.Context) (bool, error) { return !g.servesAny(), nil }
		// After the timeout, the end of the context releases the remaining shards.
		_ = wait.PollUntilContextTimeout(delayed, pollPeriod, preloadTimeout+drainTime, true, handedOver)
	})
	return delayed
}

func (g *Gate) hasOtherMembers() bool {
	members := eligibleMembers(g.layout.Count, g.observed.Load().live)
	return slices.ContainsFunc(members, func(lease leases.Lease) bool { return lease.Holder != g.identity })
}

func (g *Gate) servesAny() bool {
	for index := range g.shards {
		if g.shards[index].serving() != nil {
			return true
		}
	}
	return false
}
