package report

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

func withProblem(name string, reason names.Reason) status.Service {
	return status.Service{Name: name, Problems: []desired.Cause{{Reason: reason}}}
}

func TestReadyConditionAndEvent(t *testing.T) {
	engagedWith := func(services ...status.Service) status.Tenant {
		return status.Tenant{State: status.Engaged, Services: status.NewServices(services)}
	}
	dark := engagedWith(withProblem("a/api", names.NoNodePorts), withProblem("a/web", names.NoEndpoints))
	dark.WithoutEndpoints.NoPods = 1

	for _, test := range []struct {
		name         string
		tenant       status.Tenant
		ready, event string
	}{
		{"nothing is wrong", engagedWith(), "True Served", "Normal TenantEngaged"},
		{
			"a VM with no ready pod is no problem",
			engagedWith(status.Service{Name: "a/web", LeftOut: []sliceplan.Skip{{VM: "vm"}}}),
			"True Served", "Normal TenantEngaged",
		},
		{
			"a refused Service", engagedWith(withProblem("a/api", names.NoNodePorts)),
			"False NoNodePorts", "Normal TenantEngaged",
		},
		{"a dark Service comes first", dark, "False NoEndpoints", "Normal TenantEngaged"},
		{"connecting", status.Tenant{State: status.Connecting}, "Unknown Connecting", " "},
		{"no VM yet", status.Tenant{State: status.Engaged, Reason: names.NoVMs}, "False NoVMs", "Normal NoVMs"},
		{
			"a bad new kubeconfig", status.Tenant{State: status.Engaged, Reason: names.KubeconfigRefused},
			"False KubeconfigRefused", "Warning TenantRefused",
		},
		{
			"a restore that is over", status.Tenant{State: status.Engaged, Reason: names.ServerRestored},
			"True Served", "Warning ServerRestored",
		},
		{
			"unreachable", status.Tenant{State: status.Unreachable, Reason: names.ConnectionFailed},
			"False ConnectionFailed", "Warning TenantLost",
		},
		{
			"unreachable while it is deleted",
			status.Tenant{State: status.Unreachable, Reason: names.ConnectionFailed, Deleting: true},
			"False ConnectionFailed", " ",
		},
		{"handed back", status.Tenant{State: status.HandedBack}, "False HandedBack", " "},
	} {
		t.Run(test.name, func(t *testing.T) {
			condition, e := readyCondition(test.tenant), eventFor(test.tenant)
			if got := fmt.Sprint(condition.Status, " ", condition.Reason); got != test.ready {
				t.Errorf("the condition is %q, want %q", got, test.ready)
			}
			if got := e.eventType + " " + string(e.reason); got != test.event {
				t.Errorf("the Event is %q, want %q", got, test.event)
			}
		})
	}
}

func TestALargeTenantsReportIsBoundedAndCountsWhatIsOmitted(t *testing.T) {
	const services, leftOut = 300, 25
	var items []status.Service
	for i := range services {
		items = append(items, status.Service{Name: fmt.Sprint("a/web-", i), LeftOut: make([]sliceplan.Skip, leftOut)})
	}
	got := details(status.NewServices(append(items, withProblem("z/refused", names.NoNodePorts))))
	if got.Services[0].Name != "z/refused" || len(got.Services)+int(got.Omitted) != services+1 {
		t.Errorf("%s is first of %d, and %d are omitted", got.Services[0].Name, len(got.Services), got.Omitted)
	}
	listed := 0
	for _, service := range got.Services[1:] {
		listed += len(service.LeftOut)
		if len(service.LeftOut)+int(service.Omitted) != leftOut {
			t.Errorf("%s lists %d and omits %d", service.Name, len(service.LeftOut), service.Omitted)
		}
	}
	if listed != maxLeftOut {
		t.Errorf("%d entries are listed, want %d", listed, maxLeftOut)
	}
}

func TestEveryTenantsReportHasAValidNameOfItsOwn(t *testing.T) {
	taken := map[string]string{}
	for _, name := range []string{"shop-1", "Shop-1", "shop_1", "SHOP_1", "shop..1", "shop.1"} {
		got := Key(tenant.ID{Namespace: "a", Name: name}).Name
		if len(validation.IsDNS1123Subdomain(got)) > 0 || taken[got] != "" {
			t.Errorf("%s has the report %q, which is invalid or that of %q", name, got, taken[got])
		}
		taken[got] = name
	}
	if taken["shop-1"] != "shop-1" || taken["shop.1"] != "shop.1" {
		t.Errorf("a valid name is not kept: %v", taken)
	}
}
