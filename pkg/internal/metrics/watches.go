package metrics

import "github.com/prometheus/client_golang/prometheus"

// The faults that a server does not report. Their target is "infra", which includes the management
// cluster, or "tenant".
var (
	SilentWatches = byTarget("kvfleet_silent_watches_total", "Watches that went silent and were replaced.")
	Restores      = byTarget("kvfleet_restores_total", "Times that resource versions went back, as after a restore from a backup.")
)

// byTarget starts both series at 0, or increase() would miss the first fault.
func byTarget(name, help string) *prometheus.CounterVec {
	counters := register.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"target"})
	counters.WithLabelValues("infra")
	counters.WithLabelValues("tenant")
	return counters
}
