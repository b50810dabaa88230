package loadbalancer

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
)

func (r *serviceReconciler) WatchInfra(ctx context.Context) {
	r.fleet.Infra.Services.Subscribe(ctx, func(before, after *corev1.Service) {
		store.Both(func(twin *corev1.Service) {
			if t := r.fleet.TenantOf(twin); t != nil {
				origin, _ := names.OriginOf(twin)
				r.services.Add(t, origin.Service)
				if after == nil || names.IsParked(after) {
					t.Orphans.Forget(twin.Name)
				}
			}
		})(before, after)
	})
}

func (r *serviceReconciler) WatchTenant(ctx context.Context, t *engine.Tenant, conn *remote.Connection) {
	conn.Services.Subscribe(ctx, store.Both(func(service *model.Service) {
		if concernsUs(service) {
			r.services.Add(t, service.Key)
			r.services.Bound(t, conn, t.Spec().Policy.Limits.Services)
		}
	}))
}

// Resync queues the Services of the tenant's twins too, which is what finds orphans.
func (r *serviceReconciler) Resync(t *engine.Tenant) {
	conn := t.Conn()
	if conn == nil {
		return
	}
	snapshot := t.InfraSnapshot()
	for _, service := range conn.Services.All() {
		// One that wants a twin is queued by its verdict, so a start writes to tenants no faster than the
		// infra cluster makes twins.
		if concernsUs(service) && !snapshot.WantsTwin(service) {
			r.services.AddBacklog(t, service.Key)
		}
	}
	for key := range t.Verdicts.All { // one that stays the same would queue nothing
		r.services.AddBacklog(t, key)
	}
	for _, twin := range r.fleet.Infra.Twins(t.InfraID) {
		origin, _ := names.OriginOf(twin)
		r.services.AddBacklog(t, origin.Service)
	}
}

func concernsUs(service *model.Service) bool {
	return service.Balancer != nil || service.HasFinalizer || len(service.Conditions) > 0
}
