package shard

import (
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/kvfleet/kvfleet/internal/leases"
)

// observedLeases is one list of the membership and shard Leases. Like leader election, it trusts no other
// machine's clock: the age of a Lease is how long this replica has seen it unchanged.
type observedLeases struct {
	// listedAt is when the list was requested.
	listedAt time.Time
	byName   map[string]observedLease
	// live are the Leases that have a holder who is taken to be running.
	live []leases.Lease
}

type observedLease struct {
	leases.Lease
	name, resourceVersion string
	// unchangedSince is when this resourceVersion was first seen.
	unchangedSince time.Time
}

// next returns the observation that follows o.
func (o *observedLeases) next(listed []coordinationv1.Lease, listedAt time.Time) *observedLeases {
	next := &observedLeases{listedAt: listedAt, byName: make(map[string]observedLease, len(listed))}
	// After an outage of the API server nobody has been able to renew, so all ages start again.
	continuous := listedAt.Sub(o.listedAt) < writeWindow
	for i := range listed {
		lease := observedLease{
			Lease:           leases.Read(&listed[i]),
			name:            listed[i].Name,
			resourceVersion: listed[i].ResourceVersion,
			unchangedSince:  time.Now(),
		}
		before, known := o.byName[lease.name]
		if known && continuous && before.resourceVersion == lease.resourceVersion {
			lease.unchangedSince = before.unchangedSince
		}
		next.byName[lease.name] = lease
		if next.isLive(lease) {
			next.live = append(next.live, lease.Lease)
		}
	}
	return next
}

func (o *observedLeases) age(lease observedLease) time.Duration {
	return o.listedAt.Sub(lease.unchangedSince)
}

func (o *observedLeases) expired(lease observedLease) bool { return o.age(lease) > leases.Duration }

// isLive gives up on a member before its shards' Leases expire, so that their next owners are chosen and
// have preloaded them by then. That takes nothing from a member that still renews those Leases.
func (o *observedLeases) isLive(lease observedLease) bool {
	if lease.Role == leases.Membership && o.age(lease) > writeWindow {
		return false
	}
	return lease.Holder != "" && !o.expired(lease)
}

// hasPreloaded reports whether a replica says that it is ready to take the shard.
func (o *observedLeases) hasPreloaded(replica string, shard int) bool {
	return slices.ContainsFunc(o.live, func(lease leases.Lease) bool {
		return lease.Role == leases.Membership && lease.Holder == replica && slices.Contains(lease.Preloaded, shard)
	})
}

// hasOtherShardCount reports whether a replica with another shard count holds a shard.
func (o *observedLeases) hasOtherShardCount(count int) bool {
	return slices.ContainsFunc(o.live, func(lease leases.Lease) bool {
		return lease.Role == leases.Ownership && lease.Count != count
	})
}

// abandoned returns the expired Leases that nobody will use again: those of replicas that are gone, and
// those of other shard counts.
func (o *observedLeases) abandoned(count int) (found []observedLease) {
	for _, lease := range o.byName {
		ofOtherCount := lease.Role == leases.Ownership && lease.Count != count
		disposable := ofOtherCount || lease.Role == leases.Membership
		if disposable && o.expired(lease) {
			found = append(found, lease)
		}
	}
	return found
}
