package status

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kvfleet/kvfleet/internal/names"
)

// scrape returns the value of each series by its name and label values, which are sorted by the labels' names.
func scrape(t *testing.T, tenants ...Tenant) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(Collector(func() []Tenant { return tenants }))
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			var labels []string
			for _, label := range series.GetLabel() {
				labels = append(labels, label.GetValue())
			}
			values[fmt.Sprint(family.GetName(), labels)] = series.GetGauge().GetValue()
		}
	}
	return values
}

func expectSeries(t *testing.T, got, want map[string]float64) {
	t.Helper()
	for series, value := range want {
		if gotValue, found := got[series]; !found || gotValue != value {
			t.Errorf("%s is %v, want %v; found: %v", series, gotValue, value, found)
		}
	}
}

func TestTheSeriesOfAlertsExistWithNoTenant(t *testing.T) {
	expectSeries(t, scrape(t), map[string]float64{
		"kvfleet_tenants[unreachable]":                      0,
		"kvfleet_tenant_problems[Unauthorized unreachable]": 0,
		"kvfleet_services[pending]":                         0,
		"kvfleet_services_without_endpoints[ready]":         0,
		"kvfleet_endpoints_skipped[VMNotFound]":             0,
		"kvfleet_vms_held[VMSilent]":                        0,
	})
}

func TestTenantsAreSummedAndListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop := Tenant{
			ID: "a/shop", State: Engaged, Connected: true, Throttled: true,
			Served: 3, Pending: 1, WithoutEndpoints: WithoutEndpoints{ReadyPods: 2},
			VMs: 5, HeldVMs: map[names.Reason]int{names.VMSilent: 1},
		}
		lost := Tenant{
			ID: "a/lost", State: Unreachable, Reason: names.Unauthorized,
			Since: time.Now().Add(-time.Hour), LastSync: time.Now().Add(-time.Minute), Served: 4, VMs: 2,
		}
		neverSeen := Tenant{ID: "a/new", State: Connecting, Since: time.Now().Add(-time.Second)}
		expectSeries(t, scrape(t, shop, lost, neverSeen), map[string]float64{
			"kvfleet_tenants[engaged]":                               1,
			"kvfleet_tenant_problems[Unauthorized unreachable]":      1,
			"kvfleet_services[served]":                               7,
			"kvfleet_vms[]":                                          7,
			"kvfleet_vms_held[VMSilent]":                             1,
			"kvfleet_tenant_status[Unauthorized unreachable a/lost]": 1,
			"kvfleet_tenant_throttled[a/shop]":                       1,
			"kvfleet_tenant_services_pending[a/shop]":                1,
			"kvfleet_tenant_services_dark[a/shop]":                   2,
			"kvfleet_tenant_staleness_seconds[a/shop]":               0,
			"kvfleet_tenant_staleness_seconds[a/lost]":               60,
			"kvfleet_tenant_staleness_seconds[a/new]":                1,
		})
	})
}

func TestNamesakesAndDepartedTenantsAreCountedAndSpoilNoScrape(t *testing.T) {
	shop := Tenant{ID: "a/shop", State: Engaged, Namesakes: []Tenant{Namesake("b/shop", "a")}}
	got := scrape(t, shop, Tenant{ID: "a/shop", State: Connecting}, Tenant{ID: "a/gone", State: Departed})
	expectSeries(t, got, map[string]float64{
		"kvfleet_tenants[departed]":                           1,
		"kvfleet_tenant_status[InvalidTenant refused b/shop]": 1,
	})
	for series := range got {
		if strings.Contains(series, "a/gone") {
			t.Errorf("a departed tenant has the series %s", series)
		}
	}
}
