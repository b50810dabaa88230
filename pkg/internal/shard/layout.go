// Package shard divides the namespaces among the replicas.
//
// Each shard is a Lease under client-go's leader election. Election alone does not balance, so each
// replica also keeps a membership Lease, and competes only for the shards that an even split gives it.
package shard

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/pkg/internal/names"
)

const (
	// LeaseDuration is how long others wait for a Lease that is not renewed.
	LeaseDuration = 15 * time.Second
	// writeWindow is how long after a renewal its holder may write. The rest is margin.
	writeWindow = 10 * time.Second
	renewPeriod = 2 * time.Second
)

// Labels on kvfleet's Leases, beside the mark.
const (
	RoleLabel  = names.Prefix + "lease"
	CountLabel = names.Prefix + "shards"
	IndexLabel = names.Prefix + "shard"
)

// Role is what a Lease is for.
type Role string

// The roles.
const (
	Ownership  Role = "shard"
	Membership Role = "replica"
	Report     Role = "report"
)

// Layout is the shards of one installation.
type Layout struct {
	Instance string
	Count    int
}

// Of returns the shard of a namespace. Replicas of different releases must agree on it.
func (l Layout) Of(namespace string) int {
	sum := sha256.Sum256([]byte(namespace))
	return int(binary.BigEndian.Uint32(sum[:])) % l.Count
}

// Name returns the name of a shard's Lease. Layouts of different counts share none.
func (l Layout) Name(role Role, index int) string {
	return fmt.Sprintf("%s-%s-%d-of-%d", l.Instance, role, index, l.Count)
}

// Labels returns the labels of a shard's Lease.
func (l Layout) Labels(role Role, index int) map[string]string {
	return map[string]string{
		names.InstanceLabel: l.Instance, RoleLabel: string(role), CountLabel: strconv.Itoa(l.Count), IndexLabel: strconv.Itoa(index),
	}
}

// Lease is what one of kvfleet's Leases says.
type Lease struct {
	Role         Role
	Count, Index int
	// Holder is empty for a Lease that was released.
	Holder           string
	Created, Renewed time.Time
}

// ReadLease reads labels that are missing as zero.
func ReadLease(lease *coordinationv1.Lease) Lease {
	read := Lease{Role: Role(lease.Labels[RoleLabel]), Holder: ptr.Deref(lease.Spec.HolderIdentity, ""), Created: lease.CreationTimestamp.Time}
	read.Count, _ = strconv.Atoi(lease.Labels[CountLabel])
	read.Index, _ = strconv.Atoi(lease.Labels[IndexLabel])
	if lease.Spec.RenewTime != nil {
		read.Renewed = lease.Spec.RenewTime.Time
	}
	return read
}

// Replica returns the --replica-id of the holder, without what tells its processes apart.
func (l Lease) Replica() string { return l.Holder[:max(0, strings.LastIndex(l.Holder, "_"))] }

// assign returns, for each shard, the replica that should hold it, given the Leases that are live.
// A shard stays where it is unless its holder has more than its share. Only replicas with the shard
// count of the oldest take part, so a new count takes over when the last old replica has left.
func assign(count int, live []Lease) []string {
	members := slices.DeleteFunc(slices.Clone(live), func(l Lease) bool { return l.Role != Membership })
	slices.SortFunc(members, func(a, b Lease) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Holder, b.Holder)) })
	owners := make([]string, count)
	if len(members) == 0 || members[0].Count != count {
		return owners
	}
	members = slices.DeleteFunc(members, func(l Lease) bool { return l.Count != count })
	room := map[string]int{}
	for shard := range count {
		room[members[shard%len(members)].Holder]++
	}
	for _, l := range live {
		if l.Role == Ownership && l.Count == count && l.Index >= 0 && l.Index < count {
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
