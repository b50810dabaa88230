package selection

import (
	"strings"
	"testing"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

func TestAReportedTenantThatIsNotFoundIsSkipped(t *testing.T) {
	s := &Selection{
		Client: &fleetclient.Client{Fleet: &fleetstatus.Fleet{Tenants: []fleetstatus.Tenant{
			{ID: "a/departed", State: status.Departed},
			{ID: "a/elsewhere", State: status.Engaged},
			{ID: "a/found", State: status.Engaged},
		}}},
		Known: fleetclient.Tenants{{Spec: &tenantspec.Spec{ID: tenant.ID{Namespace: "a", Name: "found"}}}},
	}
	s.skipUnfound()
	if len(s.Skipped) != 1 || s.Skipped[0].Tenant != "a/elsewhere" {
		t.Fatalf("got %v", s.Skipped)
	}
	if !strings.Contains(s.Skipped[0].Why, "--management-kubeconfig") {
		t.Errorf("it says %q", s.Skipped[0].Why)
	}
}
