package address

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/desired"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
)

func (r *reconciler) WatchInfra(ctx context.Context) {
	r.fleet.Infra.Services.Subscribe(ctx, func(before, after *corev1.Service) {
		store.Both(func(twin *corev1.Service) {
			if names.IsParked(twin) {
				r.sweeps.Add(r.fleet.TenantOf(twin), store.Key{})
			}
		})(before, after)
		if before != nil {
			r.logOthersWrite(before, after)
		}
	})
}

// logOthersWrite logs what no reconcile will: a twin that someone else has deleted, as `kvfleet addresses
// release` does, and an address that reaches a reservation.
func (r *reconciler) logOthersWrite(before, after *corev1.Service) {
	if after != nil && after.UID == before.UID && !names.IsParked(after) {
		return
	}
	notes, deleted := &r.fleet.Addresses, after == nil || after.UID != before.UID
	_, released := notes.Released.Get(before.UID)
	if deleted {
		notes.Released.Forget(before.UID)
		notes.Damaged.Forget(before.UID)
		notes.LiveReads.Forget(before.UID)
	}
	id, err := names.TenantOf(before)
	if err != nil || released || before.Labels[names.InstanceLabel] != r.fleet.Instance || r.fleet.Gate.Of(before.Namespace) == nil {
		return
	}
	if log := r.log.WithValues("tenant", id.String()); deleted {
		logEntry(log, names.AddressReleased, before, "its twin was deleted")
	} else if !slices.Equal(desired.Addresses(before.Status.LoadBalancer.Ingress), desired.Addresses(after.Status.LoadBalancer.Ingress)) {
		logEntry(log, names.AddressAssigned, after, "")
	}
}

// WatchTenant has nothing to watch: a twin that a Service claims is looked at again by time.
func (*reconciler) WatchTenant(context.Context, *engine.Tenant, *remote.Connection) {}

func (r *reconciler) Resync(t *engine.Tenant) {
	if len(r.fleet.Infra.Parked(t.InfraID)) > 0 {
		r.sweeps.AddBacklog(t, store.Key{})
	}
}
