package shard

import (
	"cmp"
	"slices"

	"github.com/kvfleet/kvfleet/internal/leases"
)

// assign returns, for each shard, the replica that should hold it, given the Leases that are live. The
// split is even, and a shard moves only if its holder has more than its share. Every replica computes the
// same result from the same Leases. An owner is "" if no replica is eligible.
func assign(count int, live []leases.Lease) []string {
	owners := make([]string, count)
	members := eligibleMembers(count, live)
	if len(members) == 0 {
		return owners
	}
	// room is how many more shards each replica is to get.
	room := map[string]int{}
	for shard := range count {
		room[members[shard%len(members)].Holder]++
	}
	for _, lease := range live {
		if lease.IsShardOf(count) {
			owners[lease.Index] = lease.Holder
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
		if owners[shard] != "" {
			continue
		}
		for room[members[next].Holder] == 0 {
			next++
		}
		owners[shard] = members[next].Holder
		room[owners[shard]]--
	}
	return owners
}

// eligibleMembers returns the membership Leases of the replicas that get shards, oldest first. Only those
// with the shard count of the oldest replica do, so a new count takes effect when the last replica with
// the old one has left.
func eligibleMembers(count int, live []leases.Lease) []leases.Lease {
	members := slices.DeleteFunc(slices.Clone(live), func(lease leases.Lease) bool {
		return lease.Role != leases.Membership || lease.Leaving
	})
	slices.SortFunc(members, func(a, b leases.Lease) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Holder, b.Holder))
	})
	if len(members) == 0 || members[0].Count != count {
		return nil
	}
	return slices.DeleteFunc(members, func(lease leases.Lease) bool { return lease.Count != count })
}
