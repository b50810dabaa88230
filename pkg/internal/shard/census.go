package shard

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
)

// census is one look at the membership and shard Leases. Like leader election it trusts no other
// clock: a Lease is live until this replica has seen it unchanged for the whole LeaseDuration.
type census struct {
	// asked is when the list was requested.
	asked time.Time
	// held are the shard Leases with a holder, and live the Leases of any role that have not expired.
	held, live []Lease
	sightings  map[string]sighting
}

type sighting struct {
	lease *coordinationv1.Lease
	since time.Time
}

// next returns the census that follows c.
func (c *census) next(leases []coordinationv1.Lease, asked time.Time) *census {
	next := &census{asked: asked, sightings: make(map[string]sighting, len(leases))}
	// After an outage nobody has renewed yet, which is no reason to take anything from them.
	continuous := asked.Sub(c.asked) < writeWindow
	for i := range leases {
		seen := sighting{lease: &leases[i], since: time.Now()}
		if before, known := c.sightings[seen.lease.Name]; known && continuous && before.lease.ResourceVersion == seen.lease.ResourceVersion {
			seen.since = before.since
		}
		next.sightings[seen.lease.Name] = seen
		read := ReadLease(seen.lease)
		if read.Holder != "" && read.Role == Ownership {
			next.held = append(next.held, read)
		}
		if read.Holder != "" && !next.expired(seen) {
			next.live = append(next.live, read)
		}
	}
	return next
}

func (c *census) expired(seen sighting) bool { return c.asked.Sub(seen.since) > LeaseDuration }

// abandoned returns the expired Leases of replicas that are gone and of other shard counts.
func (c *census) abandoned(count int) (leases []*coordinationv1.Lease) {
	for _, seen := range c.sightings {
		if read := ReadLease(seen.lease); c.expired(seen) && (read.Role == Membership || read.Role == Ownership && read.Count != count) {
			leases = append(leases, seen.lease)
		}
	}
	return leases
}
