// Package metrics declares kvfleet's series. No label value is one that a tenant chooses.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Registry holds kvfleet's own series. Only `kvfleet run` serves it, so other programs that import the
// providers do not show these series.
var Registry = prometheus.NewRegistry()

var register = promauto.With(Registry)

// These series are updated as things happen. The series about tenants are not here: collectors compute
// them at each scrape, so that they disappear when their tenant leaves.
var (
	BuildInfo = register.NewGaugeVec(prometheus.GaugeOpts{
		Name: "kvfleet_build_info", Help: "Always 1; the label gives the version.",
	}, []string{"version"})
	Writes = register.NewCounterVec(prometheus.CounterOpts{
		Name: "kvfleet_writes_total", Help: "Writes to the infra cluster and to tenants, Leases aside.",
	}, []string{"target", "resource", "verb", "result"})
	Propagation = register.NewHistogram(prometheus.HistogramOpts{
		Name: "kvfleet_propagation_seconds", Help: "Time from seeing a change until the infra slices are written.",
		Buckets: []float64{.002, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15},
	})
	Panics = register.NewCounter(prometheus.CounterOpts{
		Name: "kvfleet_panics_total", Help: "Panics that were contained.",
	})
	Shards = register.NewGauge(prometheus.GaugeOpts{
		Name: "kvfleet_shards", Help: "The number of shards that this replica was started with.",
	})
	ShardsOwned = register.NewGauge(prometheus.GaugeOpts{
		Name: "kvfleet_shards_owned", Help: "Shards that this replica serves.",
	})
	ConfigProblems = register.NewGaugeVec(prometheus.GaugeOpts{
		Name: "kvfleet_config_problems", Help: "Files, TenantPolicies and keys that are not in force, by reason.",
	}, []string{"reason"})
)

// These count the faults for which an API server returns no error. The label "target" is "tenant" or
// "infra", which includes the management cluster.
var (
	SilentWatches = byTarget("kvfleet_silent_watches_total", "Watches that went silent and were replaced.")
	Restores      = byTarget("kvfleet_restores_total",
		"Times that resource versions went back, as after a restore from a backup.")
)

// byTarget returns a counter whose two series start at 0. Otherwise increase() would miss the first fault.
func byTarget(name, help string) *prometheus.CounterVec {
	counters := register.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"target"})
	counters.WithLabelValues("infra")
	counters.WithLabelValues("tenant")
	return counters
}
