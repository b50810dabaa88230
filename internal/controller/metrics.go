package controller

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/internal/queue"
)

// reconcileMetrics are the series that controller-runtime has for each of its controllers.
type reconcileMetrics struct {
	succeeded, failed, requeued, errors prometheus.Counter
	active                              prometheus.Gauge
	duration                            prometheus.Observer
}

func newMetrics(options queue.Options) reconcileMetrics {
	const prefix = "controller_runtime_"
	name, labels := options.Name, []string{"controller"}
	counter := func(key, help string, labels ...string) *prometheus.CounterVec {
		options := prometheus.CounterOpts{Name: prefix + key, Help: help}
		return metrics.Standard(prometheus.NewCounterVec(options, labels))
	}
	gauge := func(key, help string) prometheus.Gauge {
		gauges := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + key, Help: help}, labels)
		return metrics.Standard(gauges).WithLabelValues(name)
	}
	total := counter("reconcile_total", "Total number of reconciliations per controller", "controller", "result")
	errors := counter("reconcile_errors_total", "Total number of reconciliation errors per controller", labels...)
	duration := metrics.Standard(prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: prefix + "reconcile_time_seconds", Help: "Length of time per reconciliation per controller",
	}, labels))
	gauge("max_concurrent_reconciles", "Maximum number of concurrent reconciles per controller").
		Set(float64(options.Workers))
	return reconcileMetrics{
		succeeded: total.WithLabelValues(name, "success"),
		failed:    total.WithLabelValues(name, "error"),
		requeued:  total.WithLabelValues(name, "requeue_after"),
		errors:    errors.WithLabelValues(name),
		active:    gauge("active_workers", "Number of currently used workers per controller"),
		duration:  duration.WithLabelValues(name),
	}
}

// start counts a reconcile as active until finished is called with its result.
func (m *reconcileMetrics) start() (finished func(queue.Result)) {
	started := time.Now()
	m.active.Inc()
	return func(result queue.Result) {
		m.active.Dec()
		m.duration.Observe(time.Since(started).Seconds())
		switch {
		case result.Err != nil:
			m.failed.Inc()
			m.errors.Inc()
		case result.RequeueAfter > 0:
			m.requeued.Inc()
		default:
			m.succeeded.Inc()
		}
	}
}
