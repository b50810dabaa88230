package handover

import (
	"strings"
	"testing"

	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/tenantspec"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// report adds a tenant to the fleet's reports, and to those that the command finds.
func report(s *Selection, namespace, name string, state status.State) *fleetclient.Tenant {
	id := tenant.ID{Namespace: namespace, Name: name}
	found := &fleetclient.Tenant{Spec: &tenantspec.Spec{ID: id, InfraID: id}}
	s.Fleet.Tenants = append(s.Fleet.Tenants, fleetstatus.Tenant{ID: id.String(), State: state})
	s.known = append(s.known, found)
	return found
}

func TestAReportedTenantThatIsNotFoundIsSkipped(t *testing.T) {
	s := &Selection{Client: &fleetclient.Client{Fleet: &fleetstatus.Fleet{}}}
	report(s, "a", "departed", status.Departed)
	report(s, "a", "elsewhere", status.Engaged)
	s.known = fleetclient.Tenants{report(s, "a", "found", status.Engaged)}
	if s.skipUnfound(); len(s.Skipped) != 1 || s.Skipped[0].Tenant != "a/elsewhere" || !strings.Contains(s.Skipped[0].Why, "--management-kubeconfig") {
		t.Errorf("got %v", s.Skipped)
	}
}

func TestARiskyNeighbourBlocksThoughOptedInAndNotNamed(t *testing.T) {
	s := &Selection{Client: &fleetclient.Client{Fleet: &fleetstatus.Fleet{}}}
	named, risky := report(s, "a", "named", status.Standby), report(s, "a", "risky", status.Standby)
	report(s, "a", "served", status.Engaged)
	apart := report(s, "b", "apart", status.Standby)
	report(s, "c", "unrelated", status.Standby)
	s.tenants = fleetclient.Tenants{named, apart}
	if got := s.unservedNeighbours(s.tenants); len(got) != 1 || got[0] != risky {
		t.Fatalf("got the neighbours %v, want only %s", got, risky.ID)
	}
	risk := Plan{Steps: []Step{{Risks: []desired.Cause{{Reason: names.Orphan}}}}}
	why := whyUnsafe(fleetclient.Tenants{named, apart, risky}, []planned{{}, {}, {Plan: risk}})
	if !strings.Contains(why[named.ID], "a/risky") || why[apart.ID] != "" {
		t.Errorf("got %v", why)
	}
}
