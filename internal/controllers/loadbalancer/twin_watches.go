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

func (r *twinReconciler) WatchInfra(ctx context.Context) {
	r.fleet.Infra.Services.Subscribe(ctx, store.Both(func(twin *corev1.Service) {
		if t := r.fleet.TenantOf(twin); t != nil {
			r.twins.Add(t, store.Key{Name: twin.Name})
			// The Service whose twin or name this was may now go by its other name.
			if first := names.FirstName(twin); first != twin.Name || names.IsParked(twin) {
				for _, name := range []string{first, names.OtherName(first), names.OtherName(twin.Name)} {
					r.twins.Add(t, store.Key{Name: name})
				}
			}
			for _, peer := range r.fleet.Infra.SelectorPeers(twin) {
				r.twins.Add(t, store.Key{Name: peer.Name})
			}
		}
	}))
}

func (r *twinReconciler) WatchTenant(ctx context.Context, t *engine.Tenant, conn *remote.Connection) {
	conn.Services.Subscribe(ctx, store.Both(func(service *model.Service) {
		if service.Balancer != nil {
			r.twins.Add(t, t.TwinKey(service))
			r.addNamesakes(t, conn, service)
			r.twins.Bound(t, conn, t.Spec().Policy.Limits.Services)
		}
	}))
}

func (r *twinReconciler) Resync(t *engine.Tenant) {
	addBalancers(r.twins, t)
	for name := range t.Quota.Creating.All { // its Service may have gone while the tenant was down
		r.twins.AddBacklog(t, store.Key{Name: name})
	}
}

// vmChanged is called by the vm controller.
func (r *twinReconciler) vmChanged(w *engine.Work, _ []string) {
	if w.Tenant.AwaitsVMs.Swap(false) {
		r.Resync(w.Tenant)
	}
}

// addBalancers queues the twin's name of each LoadBalancer Service of an engaged tenant.
func addBalancers(controller *engine.Controller, t *engine.Tenant) {
	if conn := t.Conn(); conn != nil {
		for _, service := range conn.Services.All() {
			if service.Balancer != nil {
				controller.AddBacklog(t, t.TwinKey(service))
			}
		}
	}
}
