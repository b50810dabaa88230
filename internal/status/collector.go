package status

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/names"
)

// These gauges sum over the replica's tenants, or are about the replica itself.
var (
	tenantsDesc = newDesc("kvfleet_tenants",
		"This replica's tenants, by state.", "state")
	problemsDesc = newDesc("kvfleet_tenant_problems",
		"This replica's tenants whose status gives a reason.", "state", "reason")
	servicesDesc = newDesc("kvfleet_services",
		"LoadBalancer Services of this replica's tenants, by state.", "state")
	withoutEndpointsDesc = newDesc("kvfleet_services_without_endpoints",
		"Services with an address and no ready endpoint, by whether they have ready pods.", "pods")
	skippedDesc = newDesc("kvfleet_endpoints_skipped",
		"Endpoints with pods that get no traffic, by reason.", "reason")
	vmsDesc = newDesc("kvfleet_vms",
		"Running VMs of this replica's tenants.")
	checkedDesc = newDesc("kvfleet_vms_checked",
		"VMs that have answered a health check.")
	heldDesc = newDesc("kvfleet_vms_held",
		"VMs that are held back in at least one twin, by reason.", "reason")
	staleDesc = newDesc("kvfleet_resource_stale",
		"1 if a resource of the infra or management cluster cannot be watched.", "resource")
)

// These gauges have one series for each tenant.
var (
	statusDesc = newDesc("kvfleet_tenant_status",
		"1 for each tenant; the labels give its state and the reason for it.", "tenant", "state", "reason")
	connectedDesc = newDesc("kvfleet_tenant_connected",
		"1 if the tenant's API server is being watched.", "tenant")
	stalenessDesc = newDesc("kvfleet_tenant_staleness_seconds",
		"How long the tenant has not been watched; 0 while it is.", "tenant")
	throttledDesc = newDesc("kvfleet_tenant_throttled",
		"1 if the tenant has lately been held to its write rate.", "tenant")
	pendingDesc = newDesc("kvfleet_tenant_services_pending",
		"The tenant's Services that wait for an address.", "tenant")
	darkDesc = newDesc("kvfleet_tenant_services_dark",
		"The tenant's Services that have an address and ready pods, but no ready endpoint.", "tenant")
)

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// skipReasons are the label values of kvfleet_endpoints_skipped.
var skipReasons = []names.Reason{
	names.PodWithoutNode,
	names.VMUnreadable,
	names.VMNotRunning,
	names.VMNotFound,
	names.VMHasNoAddress,
	names.VMAddressNotAllowed,
	names.VMAddressConflict,
	names.VMPaused,
	names.VMNotReady,
	names.VMSilent,
	names.PortNotForwarded,
	names.VMStatusInvalid,
	names.VMLauncherMissing,
}

// Collector is a function that lists the replica's tenants. Each scrape calls it and turns the result into metrics.
type Collector func() []Tenant

// Describe implements prometheus.Collector.
func (Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		tenantsDesc, problemsDesc, servicesDesc, withoutEndpointsDesc, skippedDesc, staleDesc,
		vmsDesc, checkedDesc, heldDesc,
		statusDesc, connectedDesc, stalenessDesc, throttledDesc, pendingDesc, darkDesc,
	} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(metrics chan<- prometheus.Metric) {
	out, tenants := gauges(metrics), withNamesakes(c())
	collectStates(out, tenants)
	collectServices(out, tenants)
	collectVMs(out, tenants)
	collectEachTenant(out, tenants)
	for _, health := range reflector.Running().Health() {
		out.send(staleDesc, oneIf(health.Stale != nil), health.Resource)
	}
}

// gauges takes the series of one scrape.
type gauges chan<- prometheus.Metric

func (g gauges) send(desc *prometheus.Desc, value float64, labels ...string) {
	g <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func collectStates(out gauges, tenants []Tenant) {
	byState, byProblem := map[State]int{}, map[problem]int{}
	for _, fault := range faults {
		byProblem[fault] = 0
	}
	for _, tenant := range tenants {
		byState[tenant.State]++
		if tenant.Reason != "" {
			byProblem[problem{tenant.State, tenant.Reason}]++
		}
	}
	for _, state := range states {
		out.send(tenantsDesc, float64(byState[state]), string(state))
	}
	for p, count := range byProblem {
		out.send(problemsDesc, float64(count), string(p.state), string(p.reason))
	}
}

func collectServices(out gauges, tenants []Tenant) {
	var total Tenant
	skipped := map[names.Reason]int{}
	for _, tenant := range tenants {
		total.Served += tenant.Served
		total.Pending += tenant.Pending
		total.Refused += tenant.Refused
		total.WithoutEndpoints.ReadyPods += tenant.WithoutEndpoints.ReadyPods
		total.WithoutEndpoints.NoPods += tenant.WithoutEndpoints.NoPods
		total.WithoutEndpoints.UnknownPods += tenant.WithoutEndpoints.UnknownPods
		for reason, count := range tenant.Skipped {
			skipped[reason] += count
		}
	}
	out.send(servicesDesc, float64(total.Served), "served")
	out.send(servicesDesc, float64(total.Pending), "pending")
	out.send(servicesDesc, float64(total.Refused), "refused")
	out.send(withoutEndpointsDesc, float64(total.WithoutEndpoints.ReadyPods), "ready")
	out.send(withoutEndpointsDesc, float64(total.WithoutEndpoints.NoPods), "none")
	out.send(withoutEndpointsDesc, float64(total.WithoutEndpoints.UnknownPods), "unknown")
	for _, reason := range skipReasons {
		out.send(skippedDesc, float64(skipped[reason]), string(reason))
	}
}

func collectVMs(out gauges, tenants []Tenant) {
	running, checked, held := 0, 0, map[names.Reason]int{}
	for _, tenant := range tenants {
		running += tenant.VMs
		checked += tenant.CheckedVMs
		for reason, count := range tenant.HeldVMs {
			held[reason] += count
		}
	}
	out.send(vmsDesc, float64(running))
	out.send(checkedDesc, float64(checked))
	for _, reason := range sliceplan.HoldReasons() {
		out.send(heldDesc, float64(held[reason]), string(reason))
	}
}

func collectEachTenant(out gauges, tenants []Tenant) {
	seen := map[string]bool{} // A series that is sent twice would fail the whole scrape.
	for _, tenant := range tenants {
		if tenant.State == Departed || seen[tenant.ID] {
			continue
		}
		seen[tenant.ID] = true

		var staleness time.Duration
		if !tenant.Connected {
			staleness = time.Since(cmp.Or(tenant.LastSync, tenant.Since))
		}
		out.send(statusDesc, 1, tenant.ID, string(tenant.State), string(tenant.Reason))
		out.send(connectedDesc, oneIf(tenant.Connected), tenant.ID)
		out.send(stalenessDesc, staleness.Seconds(), tenant.ID)
		out.send(throttledDesc, oneIf(tenant.Throttled), tenant.ID)
		out.send(pendingDesc, float64(tenant.Pending), tenant.ID)
		out.send(darkDesc, float64(tenant.WithoutEndpoints.ReadyPods), tenant.ID)
	}
}
