package fleetstatus

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/report"
)

// Replica is a live `kvfleet run`.
type Replica struct {
	ID string `json:"id"`
	// ShardCount is its --shards. It serves nothing while another count is in force.
	ShardCount int `json:"shardCount"`
}

// Shard is one share of the namespaces.
type Shard struct {
	Index int `json:"index"`
	// Replica is empty if no live replica holds the shard.
	Replica string `json:"replica,omitempty"`
	// Problem says why its tenants' reports are stale or missing.
	Problem string `json:"problem,omitempty"`
	// Restored is when its owner saw the infra or management cluster's resource versions go back, if lately.
	Restored time.Time `json:"restored,omitzero"`

	// lastServed is when the shard's Lease was last renewed or, if it has a live owner, acquired.
	lastServed time.Time
}

// The problems of a shard. Each completes the words "a shard with".
const (
	unowned    = "no live owner"
	unreported = "no current report from its owner"
)

// maxShards keeps a wrong label from being taken for a size.
const maxShards = 1 << 12

// lease is a membership or shard Lease.
type lease struct {
	leases.Lease
	object *coordinationv1.Lease
	live   bool
}

// readLeases returns the Leases of one role, without those whose labels are impossible.
func readLeases(listed []coordinationv1.Lease, role leases.Role, now time.Time) (found []lease) {
	for i := range listed {
		read := leases.Read(&listed[i])
		possible := 0 <= read.Index && read.Index < read.Count && read.Count <= maxShards
		if read.Role == role && possible {
			live := read.Holder != "" && now.Sub(read.Renewed) <= leases.Duration
			found = append(found, lease{read, &listed[i], live})
		}
	}
	return found
}

// addShards sets the replicas and shards. It returns the reports that their owners call outdated.
func (f *Fleet) addShards(listed []coordinationv1.Lease) (outdated []report.Outdated) {
	members, owners := readLeases(listed, leases.Membership, f.Time), readLeases(listed, leases.Ownership, f.Time)
	progressOf := map[string]report.Progress{}
	for _, member := range members {
		if !member.live {
			continue
		}
		f.Replicas = append(f.Replicas, Replica{ID: member.Replica(), ShardCount: member.Count})
		var progress report.Progress
		if json.Unmarshal([]byte(member.object.Annotations[report.ProgressAnnotation]), &progress) == nil {
			progressOf[member.Holder] = progress
		}
	}
	slices.SortFunc(f.Replicas, func(a, b Replica) int { return cmp.Compare(a.ID, b.ID) })

	count := countInForce(members, owners)
	for index := range count {
		f.Shards = append(f.Shards, Shard{Index: index, Problem: unowned})
	}
	for _, owner := range owners {
		if owner.Count != count {
			continue
		}
		progress := progressOf[owner.Holder]
		f.Shards[owner.Index] = newShard(owner, progress)
		for _, o := range progress.Outdated {
			if owner.live && o.Shard == owner.Index {
				outdated = append(outdated, o)
			}
		}
	}
	return outdated
}

func newShard(owner lease, progress report.Progress) Shard {
	s := Shard{Index: owner.Index, Problem: unowned, lastServed: owner.Renewed}
	if !owner.live {
		return s
	}
	if acquired := owner.object.Spec.AcquireTime; acquired != nil {
		s.lastServed = acquired.Time
	}
	s.Replica, s.Restored = owner.Replica(), progress.Restored
	switch {
	case len(progress.StaleResources) > 0:
		resources := strings.Join(progress.StaleResources, ", ")
		s.Problem = fmt.Sprintf("an owner that cannot watch %s (%s)", resources, progress.WatchError)
	case slices.Contains(progress.Shards, owner.Index):
		s.Problem = ""
	case progress.WriteError != "":
		s.Problem = fmt.Sprintf("an owner that cannot write its reports (%s)", progress.WriteError)
	default:
		s.Problem = unreported
	}
	return s
}

// countInForce follows the replicas' own rule: the shard count is that of the oldest live replica.
// With none alive it is the count that was used last.
func countInForce(members, owners []lease) int {
	live := slices.DeleteFunc(slices.Clone(members), func(l lease) bool { return !l.live })
	if len(live) > 0 {
		byAge := func(a, b lease) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Holder, b.Holder)) }
		return slices.MinFunc(live, byAge).Count
	}
	if all := slices.Concat(owners, members); len(all) > 0 {
		return slices.MaxFunc(all, func(a, b lease) int { return a.Renewed.Compare(b.Renewed) }).Count
	}
	return 0
}
