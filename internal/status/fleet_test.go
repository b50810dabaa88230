package status_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/status"
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

type lease = coordinationv1.Lease

func newLease(role leases.Role, index, count int, holder string, age time.Duration) lease {
	return lease{
		ObjectMeta: metav1.ObjectMeta{Labels: leases.Layout{Instance: "kvfleet", Count: count}.Labels(role, index)},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: &metav1.MicroTime{Time: now.Add(-age)}},
	}
}

func member(replica string, count int, since time.Duration) lease {
	l := newLease(leases.Membership, 0, count, replica+"_x", 0)
	l.CreationTimestamp.Time = now.Add(-since)
	return l
}

func owner(replica string, index, count int, age time.Duration) lease {
	return newLease(leases.Ownership, index, count, replica+"_x", age)
}

func reportOf(replica string, index, count int, age time.Duration, rows ...status.Tenant) lease {
	l := newLease(leases.Report, index, count, replica, age)
	encoded, err := status.Encode(rows)
	if err != nil {
		panic(err)
	}
	l.Annotations = map[string]string{status.Annotation: encoded}
	return l
}

func TestNewFleet(t *testing.T) {
	shop := status.Tenant{ID: "a/shop", State: status.Engaged, Connected: true}
	lost := status.Tenant{ID: "a/shop", State: status.Unreachable, LastSync: now.Add(-time.Hour)}
	throttled := status.Tenant{ID: "a/shop", State: status.Engaged, Connected: true, Throttled: true}
	justTaken := owner("r1", 0, 1, 0)
	justTaken.Spec.AcquireTime = &metav1.MicroTime{Time: now.Add(-time.Second)}

	for _, test := range []struct {
		name     string
		listed   []lease
		want     []string
		troubled bool
	}{
		{
			name:   "a connected tenant is in sync though its report is a minute old",
			listed: []lease{member("r1", 1, 0), owner("r1", 0, 1, time.Second), reportOf("r1", 0, 1, time.Minute, shop)},
			want:   []string{"shard r1 ", "a/shop engaged  r1 stale=false 0s"},
		},
		{
			name:   "an unreachable tenant keeps its last sync",
			listed: []lease{owner("r1", 0, 1, 0), reportOf("r1", 0, 1, 0, lost)},
			want:   []string{"shard r1 ", "a/shop unreachable  r1 stale=false 1h0m0s"}, troubled: true,
		},
		{
			name:   "throttling is a reason",
			listed: []lease{owner("r1", 0, 1, 0), reportOf("r1", 0, 1, 0, throttled)},
			want:   []string{"shard r1 ", "a/shop engaged Throttled r1 stale=false 0s"},
		},
		{
			name:   "an expired Lease has no owner",
			listed: []lease{owner("r1", 0, 1, 16*time.Second), reportOf("r1", 0, 1, time.Minute, shop)},
			want:   []string{"shard  no live owner", "a/shop engaged   stale=true 1m0s"}, troubled: true,
		},
		{
			name:   "a shard that was never taken has no owner",
			listed: []lease{member("r1", 2, 0), owner("r1", 1, 2, 0), reportOf("r1", 1, 2, 0)},
			want:   []string{"shard  no live owner", "shard r1 "}, troubled: true,
		},
		{
			name:   "the report of the previous owner is stale",
			listed: []lease{owner("r2", 0, 1, 0), reportOf("r1", 0, 1, time.Second, shop)},
			want:   []string{"shard r2 no current report from its owner", "a/shop engaged  r2 stale=true 1s"}, troubled: true,
		},
		{
			name:   "so is that of the same replica before its restart",
			listed: []lease{justTaken, reportOf("r1", 0, 1, 2*time.Second, shop)},
			want:   []string{"shard r1 no current report from its owner", "a/shop engaged  r1 stale=true 2s"}, troubled: true,
		},
		{
			name:   "so is one that missed its heartbeats",
			listed: []lease{owner("r1", 0, 1, 0), reportOf("r1", 0, 1, 3*time.Minute, shop)},
			want:   []string{"shard r1 no current report from its owner", "a/shop engaged  r1 stale=true 3m0s"}, troubled: true,
		},
		{
			name:   "a damaged report is no empty one",
			listed: []lease{owner("r1", 0, 1, 0), newLease(leases.Report, 0, 1, "r1", 0)},
			want:   []string{"shard r1 a report that cannot be read"}, troubled: true,
		},
		{
			name:   "the oldest replica's shard count is in force",
			listed: []lease{member("new", 4, time.Second), member("old", 1, time.Hour), owner("old", 0, 1, 0), reportOf("old", 0, 1, 0, shop)},
			want:   []string{"shard old ", "a/shop engaged  old stale=false 0s"},
		},
		{
			name:   "the former count's report stands in until the new one has its own",
			listed: []lease{member("new", 1, 0), owner("new", 0, 1, 0), reportOf("old", 3, 4, time.Second, shop)},
			want:   []string{"shard new no current report from its owner", "a/shop engaged  new stale=true 1s"}, troubled: true,
		},
		{
			name:   "and no longer",
			listed: []lease{member("new", 1, 0), owner("new", 0, 1, 0), reportOf("new", 0, 1, 0), reportOf("old", 3, 4, time.Second, shop)},
			want:   []string{"shard new "},
		},
		{name: "impossible labels are ignored", listed: []lease{owner("r1", 1, 1, 0), owner("r1", -1, 1, 0), owner("r1", 0, 1<<30, 0)}},
	} {
		t.Run(test.name, func(t *testing.T) {
			fleet := status.NewFleet(test.listed, now)
			var got []string
			for _, s := range fleet.Shards {
				got = append(got, fmt.Sprintf("shard %s %s", s.Replica, s.Problem))
			}
			for _, row := range fleet.Tenants {
				got = append(got, fmt.Sprintf("%s %s %s %s stale=%v %v", row.ID, row.State, row.Reason, row.Replica, row.Stale, now.Sub(row.LastSync)))
			}
			if difference := cmp.Diff(test.want, got); difference != "" || fleet.Troubled() != test.troubled {
				t.Errorf("troubled is %v, and (-want +got):\n%s", fleet.Troubled(), difference)
			}
		})
	}
}
