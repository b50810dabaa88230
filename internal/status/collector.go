package status

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/names"
)

var (
	tenantsDesc   = prometheus.NewDesc("kvfleet_tenants", "This replica's tenants, by state.", []string{"state"}, nil)
	servicesDesc  = prometheus.NewDesc("kvfleet_services", "LoadBalancer Services of this replica's tenants, by state.", []string{"state"}, nil)
	emptyDesc     = prometheus.NewDesc("kvfleet_services_without_endpoints", "Services with an address and no ready endpoint, by whether they have ready pods.", []string{"pods"}, nil)
	skippedDesc   = prometheus.NewDesc("kvfleet_endpoints_skipped", "Endpoints with pods that get no traffic, by reason.", []string{"reason"}, nil)
	connectedDesc = prometheus.NewDesc("kvfleet_tenant_connected", "1 if the tenant's API server is being watched.", []string{"tenant"}, nil)
	stalenessDesc = prometheus.NewDesc("kvfleet_tenant_staleness_seconds", "How long the tenant has not been watched; 0 while it is.", []string{"tenant"}, nil)
	problemsDesc  = prometheus.NewDesc("kvfleet_tenant_problems", "This replica's tenants whose status gives a reason.", []string{"state", "reason"}, nil)
	staleDesc     = prometheus.NewDesc("kvfleet_resource_stale", "1 if a resource of the infra or management cluster cannot be watched.", []string{"resource"}, nil)
	throttledDesc = prometheus.NewDesc("kvfleet_tenant_throttled", "1 if the tenant has lately been held to its write rate.", []string{"tenant"}, nil)
)

var skipReasons = []names.Reason{
	names.PodWithoutNode, names.VMUnreadable, names.VMNotRunning, names.VMNotFound, names.VMHasNoAddress, names.VMAddressNotAllowed, names.VMAddressConflict,
	names.VMPaused, names.VMStatusInvalid, names.VMLauncherMissing,
}

// Collector turns the rows that it returns into metrics, at each scrape.
type Collector func() []Tenant

// Describe implements prometheus.Collector.
func (Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{tenantsDesc, servicesDesc, emptyDesc, skippedDesc, connectedDesc, stalenessDesc, throttledDesc, problemsDesc, staleDesc} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (rows Collector) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	oneIf := map[bool]float64{true: 1}
	var total Tenant
	empty := map[string]int{"ready": 0, "none": 0, "unknown": 0}
	byState, skipped, seen := map[State]int{}, map[names.Reason]int{}, map[string]bool{}
	problems := map[problem]int{}
	for _, fault := range faults {
		problems[fault] = 0
	}
	for _, row := range rows() {
		if row.Reason != "" {
			problems[problem{row.State, row.Reason}]++
		}
		byState[row.State]++
		empty["ready"] += row.WithoutEndpoints.ReadyPods
		empty["none"] += row.WithoutEndpoints.NoPods
		empty["unknown"] += row.WithoutEndpoints.UnknownPods
		total.Served, total.Pending, total.Refused = total.Served+row.Served, total.Pending+row.Pending, total.Refused+row.Refused
		for reason, count := range row.Skipped {
			skipped[reason] += count
		}
		if row.State == Departed || seen[row.ID] {
			continue
		}
		seen[row.ID] = true // a series given twice would fail the whole scrape
		gauge(connectedDesc, oneIf[row.Connected], row.ID)
		gauge(throttledDesc, oneIf[row.Throttled], row.ID)
		gauge(stalenessDesc, oneIf[!row.Connected]*time.Since(cmp.Or(row.LastSync, row.Since)).Seconds(), row.ID)
	}
	for _, state := range states {
		gauge(tenantsDesc, float64(byState[state]), string(state))
	}
	for _, reason := range skipReasons {
		gauge(skippedDesc, float64(skipped[reason]), string(reason))
	}
	for p, count := range problems {
		gauge(problemsDesc, float64(count), string(p.state), string(p.reason))
	}
	for _, health := range reflector.Running().Health() {
		gauge(staleDesc, oneIf[health.Stale != nil], health.Resource)
	}
	for pods, count := range empty {
		gauge(emptyDesc, float64(count), pods)
	}
	gauge(servicesDesc, float64(total.Served), "served")
	gauge(servicesDesc, float64(total.Pending), "pending")
	gauge(servicesDesc, float64(total.Refused), "refused")
}
