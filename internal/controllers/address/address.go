// Package address releases the parked twins whose time is up or that are too many. It has one key for each tenant.
package address

import (
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/parking"
	"github.com/kvfleet/kvfleet/internal/queue"
)

// Setup adds the controller, which watches until ctx ends, and the metric of who has which address.
func Setup(ctx context.Context, f *fleet.Fleet) error {
	sweeps := controller.New(controller.Options{
		Queue: queue.Options{Name: "address", Workers: 8, PerTenant: 1},
	}, reconcile)
	f.Infra.Services.Subscribe(ctx, store.Both(func(twin *corev1.Service) {
		if names.IsParked(twin) {
			sweeps.Add(f.TenantOf(twin), struct{}{})
		}
	}))
	f.Infra.Services.Subscribe(ctx, func(before, after *corev1.Service) {
		if before != nil {
			logOthersWrite(logr.FromContextOrDiscard(ctx), f, before, after)
		}
	})
	f.OnResync(func(t *fleet.Tenant) {
		if len(f.Infra.Parked(t.InfraID)) > 0 {
			sweeps.AddBacklog(t, struct{}{})
		}
	})
	return metrics.Registry.Register(collector{f})
}

// reconcile waits for the tenant to be engaged, since one of its Services may claim a twin whose time is up.
// The twins of a departed tenant are left to package offboard, which has the proof that it is gone.
func reconcile(ctx context.Context, w *controller.Work, _ struct{}) (time.Duration, error) {
	if w.Conn == nil {
		return 0, nil
	}
	return parking.Sweep(ctx, w, time.Now())
}

// logOthersWrite logs the two changes that no reconcile logs: someone else has deleted a twin, as `kvfleet
// addresses release` does, or the allocator has given a reservation its address.
func logOthersWrite(log logr.Logger, f *fleet.Fleet, before, after *corev1.Service) {
	deleted := after == nil || after.UID != before.UID
	if !deleted && !names.IsParked(after) {
		return
	}
	_, deletedByUs := f.DeletedTwins.Get(before.UID)
	if deleted {
		f.DeletedTwins.Delete(before.UID)
	}
	ours := before.Labels[names.InstanceLabel] == f.Instance && f.Gate.Of(before.Namespace) != nil
	id, err := names.TenantOf(before)
	if err != nil || deletedByUs || !ours {
		return
	}
	log = log.WithValues("tenant", id.String())
	if deleted {
		parking.Log(log, names.AddressReleased, before, "its twin was deleted")
		return
	}
	had := desired.Addresses(before.Status.LoadBalancer.Ingress)
	has := desired.Addresses(after.Status.LoadBalancer.Ingress)
	if !slices.Equal(had, has) {
		parking.Log(log, names.AddressAssigned, after, "")
	}
}
