package queue

import (
	"github.com/prometheus/client_golang/prometheus"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/kvfleet/kvfleet/internal/metrics"
)

// queueMetrics are the series that controller-runtime has for each of its work queues.
type queueMetrics struct {
	depth             prometheus.Gauge
	adds, retries     prometheus.Counter
	latency, duration prometheus.Observer
}

func newMetrics(name string) queueMetrics {
	const subsystem = ctrlmetrics.WorkQueueSubsystem
	labels := []string{"name", "controller"}
	counter := func(key, help string) prometheus.Counter {
		options := prometheus.CounterOpts{Subsystem: subsystem, Name: key, Help: help}
		return metrics.Standard(prometheus.NewCounterVec(options, labels)).WithLabelValues(name, name)
	}
	histogram := func(key, help string) prometheus.Observer {
		options := prometheus.HistogramOpts{Subsystem: subsystem, Name: key, Help: help}
		return metrics.Standard(prometheus.NewHistogramVec(options, labels)).WithLabelValues(name, name)
	}
	depth := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Subsystem: subsystem, Name: ctrlmetrics.DepthKey, Help: "Current depth of workqueue by workqueue and priority",
	}, append(labels, "priority"))
	return queueMetrics{
		depth: metrics.Standard(depth).WithLabelValues(name, name, ""),
		adds:  counter(ctrlmetrics.AddsKey, "Total number of adds handled by workqueue"),
		retries: counter(ctrlmetrics.RetriesKey, "Total number of items added to the workqueue with a non-zero delay "+
			"(rate-limited requeues, explicit RequeueAfter or AddAfter calls)"),
		latency: histogram(ctrlmetrics.QueueLatencyKey,
			"How long in seconds an item stays in workqueue before being requested"),
		duration: histogram(ctrlmetrics.WorkDurationKey,
			"How long in seconds processing an item from workqueue takes."),
	}
}
