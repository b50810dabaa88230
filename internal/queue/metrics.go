package queue

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// queueMetrics are controller-runtime's own work queue series.
type queueMetrics struct {
	depth             prometheus.Gauge
	adds, retries     prometheus.Counter
	latency, duration prometheus.Observer
}

func newMetrics(name string) queueMetrics {
	const subsystem = metrics.WorkQueueSubsystem
	labels := []string{"name", "controller"}
	counter := func(key, help string) prometheus.Counter {
		return existing(prometheus.NewCounterVec(prometheus.CounterOpts{Subsystem: subsystem, Name: key, Help: help}, labels)).WithLabelValues(name, name)
	}
	histogram := func(key, help string) prometheus.Observer {
		return existing(prometheus.NewHistogramVec(prometheus.HistogramOpts{Subsystem: subsystem, Name: key, Help: help}, labels)).WithLabelValues(name, name)
	}
	depth := prometheus.GaugeOpts{Subsystem: subsystem, Name: metrics.DepthKey, Help: "Current depth of workqueue by workqueue and priority"}
	return queueMetrics{
		depth:    existing(prometheus.NewGaugeVec(depth, append(labels, "priority"))).WithLabelValues(name, name, ""),
		adds:     counter(metrics.AddsKey, "Total number of adds handled by workqueue"),
		retries:  counter(metrics.RetriesKey, "Total number of items added to the workqueue with a non-zero delay (rate-limited requeues, explicit RequeueAfter or AddAfter calls)"),
		latency:  histogram(metrics.QueueLatencyKey, "How long in seconds an item stays in workqueue before being requested"),
		duration: histogram(metrics.WorkDurationKey, "How long in seconds processing an item from workqueue takes."),
	}
}

// existing returns controller-runtime's collector, which it does not export. The registry hands it over
// to whoever registers one with the same name, labels and help, so the help above must be the library's.
func existing[C prometheus.Collector](same C) C {
	err := metrics.Registry.Register(same)
	if registered, found := errors.AsType[prometheus.AlreadyRegisteredError](err); found {
		return registered.ExistingCollector.(C)
	}
	return same
}
