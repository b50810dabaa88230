package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/shard"
)

const instance = "kvfleet"

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// written returns the report that replica r1 would have written, as it comes back from the API server.
func written(t *testing.T, tenant status.Tenant, mark string) *cachedReport {
	content, _ := (&reportState{}).observe(tenant, "r1")
	content.Conditions[0].LastTransitionTime = metav1.NewTime(now)
	encoded, err := json.Marshal(content)
	report := &v1alpha1.TenantReport{}
	if err := errors.Join(err, json.Unmarshal(encoded, &report.Status)); err != nil {
		t.Fatal(err)
	}
	report.Labels = map[string]string{names.InstanceLabel: mark}
	return newCachedReport(report, leases.Layout{Count: 1})
}

func TestWhatAShardsNewOwnerDoesWithAReport(t *testing.T) {
	engaged := status.Tenant{ID: "a/shop", State: status.Engaged, Connected: true, Services: &status.Services{}}
	lost := status.Tenant{ID: "a/shop", State: status.Unreachable, Reason: names.ConnectionFailed}
	lostAnHourAgo := lost
	lostAnHourAgo.LastSync = now.Add(-time.Hour)
	connectingFor := func(d time.Duration) status.Tenant {
		return status.Tenant{ID: "a/shop", State: status.Connecting, Since: now.Add(-d)}
	}
	withNamesake := engaged
	withNamesake.Namesakes = []status.Tenant{status.Namesake("b/shop", "a")}

	for _, test := range []struct {
		name            string
		cached          *cachedReport
		tenant          status.Tenant
		replica         string
		write, outdated bool
		events          int
	}{
		{name: "there is none", tenant: engaged, replica: "r1", write: true, outdated: true, events: 1},
		{name: "nothing has changed", cached: written(t, engaged, instance), tenant: engaged, replica: "r1"},
		{
			name: "only the replica has changed", cached: written(t, engaged, instance), tenant: engaged, replica: "r2",
			write: true, outdated: true,
		},
		{
			name: "the time of the last sync is kept", cached: written(t, lostAnHourAgo, instance), tenant: lost,
			replica: "r1",
		},
		{
			name: "a tenant that is being connected to stays Ready", cached: written(t, engaged, instance),
			tenant: connectingFor(time.Second), replica: "r2", outdated: true,
		},
		{
			name: "but not for long", cached: written(t, engaged, instance),
			tenant: connectingFor(connectGrace), replica: "r2", write: true, outdated: true,
		},
		{
			name: "another installation's is left alone", cached: written(t, engaged, "other"),
			tenant: engaged, replica: "r1", outdated: true, events: 1,
		},
		{
			name: "one with no mark is taken", cached: written(t, engaged, ""),
			tenant: engaged, replica: "r1", write: true, outdated: true, events: 1,
		},
		{
			name: "a new namesake", cached: written(t, engaged, instance),
			tenant: withNamesake, replica: "r1", write: true, outdated: true, events: 1,
		},
		{name: "a known namesake", cached: written(t, withNamesake, instance), tenant: withNamesake, replica: "r1"},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newReportState(test.cached, instance)
			r.inherited = true
			content, events := r.observe(test.tenant, test.replica)
			r.compare(test.tenant, content, test.cached, instance, now)
			got := fmt.Sprint(r.due(now), len(shardWith(r).outdated(now)) > 0, len(events))
			if want := fmt.Sprint(test.write, test.outdated, test.events); got != want {
				t.Errorf("write, outdated and Events are %s, want %s", got, want)
			}
		})
	}
}

func shardWith(r *reportState) *shardState {
	return &shardState{owned: &shard.Ownership{}, reports: map[types.NamespacedName]*reportState{{}: r}}
}

func TestAChangeIsOutdatedOnlyOnceItIsLate(t *testing.T) {
	r, tenant := &reportState{}, status.Tenant{ID: "a/shop", State: status.Engaged}
	content, _ := r.observe(tenant, "r1")
	r.compare(tenant, content, nil, instance, now)
	if early := shardWith(r).outdated(now.Add(maxDelay)); len(early) > 0 {
		t.Errorf("before it is late: %v", early)
	}
	if late := shardWith(r).outdated(now.Add(maxDelay + time.Second)); len(late) != 1 {
		t.Errorf("once it is late: %v", late)
	}
}

func TestAReportOutlastsAShortAbsenceOfItsTenant(t *testing.T) {
	tenant := status.Tenant{ID: "a/shop", State: status.Departed}
	cached := written(t, tenant, instance)
	r := newReportState(cached, instance)
	r.markGone(now)
	if r.due(now.Add(period)) || !r.due(now.Add(deleteDelay)) {
		t.Error("the deletion is not due after deleteDelay, or before")
	}
	content, _ := r.observe(tenant, "r1")
	r.compare(tenant, content, cached, instance, now.Add(period))
	if r.due(now.Add(time.Hour)) {
		t.Error("the tenant is back, and its report is still to be deleted")
	}
}

func TestProgressLeavesOutAShardWithTooManyOutdatedReports(t *testing.T) {
	var p Progress
	p.addShard(0, make([]Outdated, maxOutdated-1))
	p.addShard(1, []Outdated{{}, {Cause: "refused"}})
	p.addShard(2, nil)
	if !slices.Equal(p.Shards, []int{0, 2}) || len(p.Outdated) != maxOutdated-1 || p.WriteError != "refused" {
		t.Errorf("got %+v", p)
	}
}

func TestProgressCarriesTheHealthOfTheWatches(t *testing.T) {
	recently := time.Now().UTC().Truncate(time.Second)
	var p Progress
	p.addWatches([]reflector.Health{{Resource: "nodes", Restored: recently.Add(-time.Hour)}})
	if !p.Restored.IsZero() {
		t.Errorf("a restore long ago is reported: %+v", p)
	}
	p.addWatches([]reflector.Health{
		{Resource: "pods", Stale: errors.New("no\nmore")},
		{Resource: "secrets", Restored: recently},
		{Resource: "services", Stale: errors.New("never")},
	})
	if got := fmt.Sprint(p.StaleResources, p.WatchError); got != `[pods services]no\nmore` || p.Restored != recently {
		t.Errorf("got %+v", p)
	}
}
