package takeover

import (
	"strings"
	"testing"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/cli/selection"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// addTenant adds a tenant to the fleet's reports, and to those that the command finds.
func addTenant(s *selection.Selection, namespace, name string, state status.State) *fleetclient.Tenant {
	id := tenant.ID{Namespace: namespace, Name: name}
	found := &fleetclient.Tenant{Spec: &tenantspec.Spec{ID: id, InfraID: id}}
	s.Fleet.Tenants = append(s.Fleet.Tenants, fleetstatus.Tenant{ID: id.String(), State: state, StateIsCurrent: true})
	s.Known = append(s.Known, found)
	return found
}

func TestARiskyNeighbourBlocksThoughOptedInAndNotNamed(t *testing.T) {
	s := &selection.Selection{Client: &fleetclient.Client{Fleet: &fleetstatus.Fleet{}}}
	named, risky := addTenant(s, "a", "named", status.Standby), addTenant(s, "a", "risky", status.Standby)
	addTenant(s, "a", "served", status.Engaged)
	apart := addTenant(s, "b", "apart", status.Standby)
	addTenant(s, "c", "unrelated", status.Standby)
	s.Selected = fleetclient.Tenants{named, apart}
	if got := unservedNeighbours(s, s.Selected); len(got) != 1 || got[0] != risky {
		t.Fatalf("got the neighbours %v, want only %s", got, risky.ID)
	}
	risk := Plan{Steps: []Step{{Risks: []desired.Cause{{Reason: names.Orphan}}}}}
	why := whyUnsafe(fleetclient.Tenants{named, apart, risky}, []planned{{}, {}, {Plan: risk}})
	if !strings.Contains(why[named.ID], "a/risky") || why[apart.ID] != "" {
		t.Errorf("got %v", why)
	}
}
