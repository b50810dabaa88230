package fleetstatus_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/report"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

type (
	lease   = coordinationv1.Lease
	reports = []*v1alpha1.TenantReport
)

func newLease(role leases.Role, index, count int, replica string, age time.Duration) lease {
	renewed := &metav1.MicroTime{Time: now.Add(-age)}
	return lease{
		ObjectMeta: metav1.ObjectMeta{Labels: leases.Layout{Instance: "kvfleet", Count: count}.Labels(role, index)},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new(replica + "_x"), RenewTime: renewed, AcquireTime: renewed,
		},
	}
}

func member(replica string, count int, progress report.Progress) lease {
	l := newLease(leases.Membership, 0, count, replica, 0)
	encoded, _ := json.Marshal(progress)
	l.Annotations, l.CreationTimestamp.Time = map[string]string{report.ProgressAnnotation: string(encoded)}, now
	return l
}

func owner(replica string, index, count int, age time.Duration) lease {
	return newLease(leases.Ownership, index, count, replica, age)
}

// running returns the Leases of a replica r1 that holds the only shard.
func running(progress report.Progress) []lease {
	return []lease{member("r1", 1, progress), owner("r1", 0, 1, time.Second)}
}

func reportBy(replica string, t status.Tenant) reports {
	return reports{{ObjectMeta: metav1.ObjectMeta{Namespace: "a"}, Status: report.Content(t, replica)}}
}

func TestNew(t *testing.T) {
	current := report.Progress{Shards: []int{0}}
	shop := status.Tenant{ID: "a/shop", State: status.Engaged, Connected: true}
	lost := status.Tenant{ID: "a/shop", State: status.Unreachable, LastSync: now.Add(-time.Hour)}
	throttled, deleted := shop, lost
	throttled.Throttled, deleted.Deleting = true, true
	withNamesake := reportBy("r1", shop)
	withNamesake[0].Status.Namesakes = []string{"b/shop"}
	oldest := member("old", 1, current)
	oldest.CreationTimestamp.Time = now.Add(-time.Hour)
	restarted := member("r1", 1, current)
	restarted.Spec.HolderIdentity = new("r1_earlier")

	for _, test := range []struct {
		name     string
		leases   []lease
		reports  reports
		want     []string
		troubled bool
	}{
		{
			name: "a connected tenant is in sync, however old its report", leases: running(current),
			reports: reportBy("r1", shop), want: []string{"shard r1 ", "a/shop engaged  r1 stale=false 0s"},
		},
		{
			name: "an unreachable tenant keeps its last sync", leases: running(current), reports: reportBy("r1", lost),
			want: []string{"shard r1 ", "a/shop unreachable  r1 stale=false 1h0m0s"}, troubled: true,
		},
		{
			name: "one that is being deleted troubles nobody", leases: running(current),
			reports: reportBy("r1", deleted),
			want:    []string{"shard r1 ", "a/shop unreachable  r1 stale=false 1h0m0s"},
		},
		{
			name: "throttling is a reason", leases: running(current), reports: reportBy("r1", throttled),
			want: []string{"shard r1 ", "a/shop engaged Throttled r1 stale=false 0s"},
		},
		{
			name: "a namesake is listed", leases: running(current), reports: withNamesake, troubled: true,
			want: []string{"shard r1 ", "a/shop engaged  r1 stale=false 0s",
				"b/shop refused InvalidTenant r1 stale=false"},
		},
		{
			name: "an expired Lease has no owner", leases: []lease{owner("r1", 0, 1, time.Minute)},
			reports: reportBy("r1", shop), troubled: true,
			want: []string{"shard  no live owner", "a/shop engaged   stale=true 1m0s"},
		},
		{
			name:   "a shard that was never taken has no owner",
			leases: []lease{member("r1", 2, report.Progress{Shards: []int{1}}), owner("r1", 1, 2, 0)},
			want:   []string{"shard  no live owner", "shard r1 "}, troubled: true,
		},
		{
			name: "the previous owner's report is stale", leases: running(current), reports: reportBy("r0", shop),
			want: []string{"shard r1 ", "a/shop engaged  r1 stale=true 1s"}, troubled: true,
		},
		{
			name: "so is one from before a restart", leases: append(running(report.Progress{}), restarted),
			reports: reportBy("r1", shop), troubled: true,
			want: []string{"shard r1 no current report from its owner", "a/shop engaged  r1 stale=true 1s"},
		},
		{
			name: "a report that cannot be created", troubled: true,
			leases: running(report.Progress{Shards: []int{0}, Outdated: []report.Outdated{
				{Tenant: "a/new", State: status.Engaged, Cause: "quota"},
			}}),
			reports: reportBy("r1", shop),
			want:    []string{"shard r1 ", "a/new engaged  r1 stale=true", "a/shop engaged  r1 stale=false 0s"},
		},
		{
			name: "many that cannot be written", leases: running(report.Progress{WriteError: "denied"}),
			want: []string{"shard r1 an owner that cannot write its reports (denied)"}, troubled: true,
		},
		{
			name:   "an owner that cannot watch",
			leases: running(report.Progress{Shards: []int{0}, StaleResources: []string{"pods"}, WatchError: "denied"}),
			want:   []string{"shard r1 an owner that cannot watch pods (denied)"}, troubled: true,
		},
		{
			name:    "the oldest replica's shard count is in force",
			leases:  []lease{member("new", 4, report.Progress{}), oldest, owner("old", 0, 1, 0)},
			reports: reportBy("old", shop), want: []string{"shard old ", "a/shop engaged  old stale=false 0s"},
		},
		{
			name:   "an earlier release's report Lease is ignored",
			leases: append(running(current), newLease(leases.Report, 3, 4, "old", 0)), want: []string{"shard r1 "},
		},
		{
			name:   "impossible labels are ignored",
			leases: []lease{owner("r1", 1, 1, 0), owner("r1", -1, 1, 0), owner("r1", 0, 1<<30, 0)},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			fleet := fleetstatus.New(test.leases, test.reports, now)
			var got []string
			for _, s := range fleet.Shards {
				got = append(got, fmt.Sprintf("shard %s %s", s.Replica, s.Problem))
			}
			for _, t := range fleet.Tenants {
				line := fmt.Sprintf("%s %s %s %s stale=%v", t.ID, t.State, t.Reason, t.Replica, t.Stale)
				if !t.LastSync.IsZero() {
					line += " " + now.Sub(t.LastSync).String()
				}
				got = append(got, line)
			}
			if difference := cmp.Diff(test.want, got); difference != "" || fleet.Troubled() != test.troubled {
				t.Errorf("troubled is %v, and (-want +got):\n%s", fleet.Troubled(), difference)
			}
		})
	}
}

func TestServicesComeBackAsTheyWereReported(t *testing.T) {
	why := desired.Cause{Reason: names.VMNotRunning, Message: "VM a is stopped"}
	want := &status.Services{Omitted: 2, Items: []status.Service{{
		Name: "default/web", Twin: "a0123", Omitted: 1,
		Problems: []desired.Cause{why}, LeftOut: []sliceplan.Skip{{Node: "node-a", VM: "a", Cause: why}},
	}}}
	fleet := fleetstatus.New(nil, reportBy("r1", status.Tenant{ID: "a/shop", Services: want}), now)
	if difference := cmp.Diff(want, fleet.Tenants[0].Services); difference != "" {
		t.Errorf("(-want +got):\n%s", difference)
	}
}
