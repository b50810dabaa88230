package shard

import (
	"cmp"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/kvfleet/kvfleet/internal/leases"
)

// roster is one list of the membership and shard Leases. Like leader election it trusts no other
// clock: a Lease is live until this replica has seen it unchanged for the whole leases.Duration.
type roster struct {
	// asked is when the list was requested.
	asked time.Time
	// held are the shard Leases with a holder, and live the Leases of any role that have not expired.
	held, live []leases.Lease
	sightings  map[string]sighting
}

type sighting struct {
	lease *coordinationv1.Lease
	since time.Time
}

// next returns the roster that follows r.
func (r *roster) next(listed []coordinationv1.Lease, asked time.Time) *roster {
	next := &roster{asked: asked, sightings: make(map[string]sighting, len(listed))}
	// After an outage nobody has renewed yet, which is no reason to take anything from them.
	continuous := asked.Sub(r.asked) < writeWindow
	for i := range listed {
		seen := sighting{lease: &listed[i], since: time.Now()}
		if before, known := r.sightings[seen.lease.Name]; known && continuous && before.lease.ResourceVersion == seen.lease.ResourceVersion {
			seen.since = before.since
		}
		next.sightings[seen.lease.Name] = seen
		read := leases.Read(seen.lease)
		if read.Holder != "" && read.Role == leases.Ownership {
			next.held = append(next.held, read)
		}
		if read.Holder != "" && !next.expired(seen) {
			next.live = append(next.live, read)
		}
	}
	return next
}

func (r *roster) expired(seen sighting) bool { return r.asked.Sub(seen.since) > leases.Duration }

// abandoned returns the expired Leases of replicas that are gone and of other shard counts.
func (r *roster) abandoned(count int) (found []*coordinationv1.Lease) {
	for _, seen := range r.sightings {
		if read := leases.Read(seen.lease); r.expired(seen) && (read.Role == leases.Membership || read.Role == leases.Ownership && read.Count != count) {
			found = append(found, seen.lease)
		}
	}
	return found
}

// assign returns, for each shard, the replica that should hold it, given the Leases that are live.
// A shard stays where it is unless its holder has more than its share. Only replicas with the shard
// count of the oldest take part, so a new count takes over when the last old replica has left.
func assign(count int, live []leases.Lease) []string {
	members := slices.DeleteFunc(slices.Clone(live), func(l leases.Lease) bool { return l.Role != leases.Membership })
	slices.SortFunc(members, func(a, b leases.Lease) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Holder, b.Holder))
	})
	owners := make([]string, count)
	if len(members) == 0 || members[0].Count != count {
		return owners
	}
	members = slices.DeleteFunc(members, func(l leases.Lease) bool { return l.Count != count })
	room := map[string]int{}
	for shard := range count {
		room[members[shard%len(members)].Holder]++
	}
	for _, l := range live {
		if l.Role == leases.Ownership && l.Count == count && l.Index >= 0 && l.Index < count {
			owners[l.Index] = l.Holder
		}
	}
	for shard, holder := range owners {
		if room[holder] == 0 {
			owners[shard] = ""
		} else {
			room[holder]--
		}
	}
	next := 0
	for shard := range owners {
		if owners[shard] == "" {
			for room[members[next].Holder] == 0 {
				next++
			}
			owners[shard] = members[next].Holder
			room[owners[shard]]--
		}
	}
	return owners
}
