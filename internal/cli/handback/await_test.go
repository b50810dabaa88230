package handback

import (
	"errors"
	"testing"
	"time"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/status"
)

func TestStoppedWriting(t *testing.T) {
	owned := fleetstatus.Shard{Replica: "r"}
	current := func(state status.State) *fleetstatus.Tenant {
		return &fleetstatus.Tenant{State: state, StateIsCurrent: true}
	}
	for _, test := range []struct {
		name   string
		report *fleetstatus.Tenant
		shard  fleetstatus.Shard
		waited time.Duration
		want   bool
	}{
		{name: "it has let go", report: current(status.HandedBack), shard: owned, want: true},
		{name: "engaged", report: current(status.Engaged), shard: owned, waited: time.Hour},
		{name: "unreachable tenants still get writes", report: current(status.Unreachable), shard: owned},
		{name: "a former owner's report", report: &fleetstatus.Tenant{State: status.HandedBack}, shard: owned},
		{name: "its owner died", report: &fleetstatus.Tenant{State: status.Engaged}, want: true},
		{name: "nothing runs", want: true},
		{name: "its owner may be about to report it", shard: owned},
		{name: "its owner leaves it alone", shard: owned, waited: time.Minute, want: true},
		{
			name: "its owner does not report", shard: fleetstatus.Shard{Replica: "r", Problem: "none"},
			waited: time.Minute,
		},
	} {
		if got := stoppedWriting(test.report, test.shard, test.waited); got != test.want {
			t.Errorf("%s: got %v", test.name, got)
		}
	}
}

func TestReportsAreNeededOnlyWhileAReplicaRuns(t *testing.T) {
	stopped, running := &fleetstatus.Fleet{}, &fleetstatus.Fleet{Replicas: make([]fleetstatus.Replica, 1)}
	if err := whyBlind(stopped, fleetclient.ErrNoReportCRD); err != nil {
		t.Errorf("with no replica: %v", err)
	}
	if err := whyBlind(running, fleetclient.ErrNoReportCRD); !errors.Is(err, fleetclient.ErrNoReportCRD) {
		t.Errorf("with a replica: %v", err)
	}
	if whyBlind(stopped, errors.New("forbidden")) == nil {
		t.Error("Leases that may not be read are taken for no replica")
	}
}
