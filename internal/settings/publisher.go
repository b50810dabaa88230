package settings

import (
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/kvfleet/kvfleet/internal/kube"
)

const (
	// heartbeat is how often settings that have not changed are published again.
	heartbeat = time.Minute
	// retryInterval is the wait after a write that failed.
	retryInterval = 5 * time.Second
)

// Publish keeps the Lease and the status of each TenantPolicy current until ctx ends. Only one replica at
// a time may run it, and only after Synced has returned.
func (s *Source) Publish(ctx context.Context) {
	statuses := statusWriter{Source: s}
	go repeat(ctx, "Cannot write the status of a TenantPolicy", statuses.sync)
	lease := leaseWriter{Source: s}
	repeat(ctx, "Cannot publish the settings", lease.sync)
}

// repeat calls step until ctx ends. It logs a failure only if the call before it succeeded.
func repeat(ctx context.Context, failureMessage string, step func(context.Context) error) {
	failing := false
	for {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		err := step(limited)
		cancel()
		if err != nil && !failing && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, failureMessage)
		}
		failing = err != nil
		interval := pollInterval
		if failing {
			interval = retryInterval
		}
		if kube.Sleep(ctx, interval) != nil {
			return
		}
	}
}

// leaseWriter writes the settings in force to the Lease.
type leaseWriter struct {
	*Source
	written   *state
	writtenAt time.Time
}

func (w *leaseWriter) sync(ctx context.Context) error {
	current := w.state.Load()
	recent := time.Since(w.writtenAt) < heartbeat
	if recent && current.settings == w.written.settings && slices.Equal(current.problems, w.written.problems) {
		return nil
	}
	encoded, err := Published{Settings: current.settings, Flags: w.Flags, Problems: current.problems}.encode()
	if err != nil {
		return err
	}
	lease := &coordinationv1.Lease{}
	lease.Namespace, lease.Name = w.LeaseNamespace, LeaseName(w.Instance)
	_, err = controllerutil.CreateOrUpdate(ctx, w.Client, lease, func() error {
		metav1.SetMetaDataLabel(&lease.ObjectMeta, LeaseKey, w.Instance)
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, LeaseKey, encoded)
		lease.Spec.HolderIdentity, lease.Spec.RenewTime = &w.Replica, new(metav1.NowMicro())
		return nil
	})
	if err == nil {
		w.written, w.writtenAt = current, time.Now()
	}
	return err
}
