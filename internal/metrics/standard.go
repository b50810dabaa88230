package metrics

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
)

// Standard returns controller-runtime's own collector for one of its series, which it does not export. The
// argument must have the same name, labels and help. It is registered and returned if there is no such collector.
func Standard[C prometheus.Collector](same C) C {
	err := ctrlmetrics.Registry.Register(same)
	if registered, found := errors.AsType[prometheus.AlreadyRegisteredError](err); found {
		return registered.ExistingCollector.(C)
	}
	return same
}
