package offboard

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/remote"
)

func (r *reconciler) WatchInfra(ctx context.Context) {
	cache := r.fleet.Infra
	cache.Services.Subscribe(ctx, store.Both(func(twin *corev1.Service) { r.Resync(r.fleet.TenantOf(twin)) }))
	cache.VMIs.Subscribe(ctx, store.Both(func(vmi *model.VMI) { r.addOwners(vmi.Key.Namespace, vmi.Labels) }))
	cache.VMs.Subscribe(ctx, store.Both(func(vm *model.VM) { r.addOwners(vm.Key.Namespace, vm.Labels) }))
}

// WatchTenant has nothing to watch: a tenant that is engaged has not departed.
func (*reconciler) WatchTenant(context.Context, *engine.Tenant, *remote.Connection) {}

func (r *reconciler) Resync(t *engine.Tenant) {
	if t != nil && t.Departed() {
		r.departures.Add(t, store.Key{})
	}
}

func (r *reconciler) addOwners(namespace string, labels map[string]string) {
	for _, t := range r.fleet.Owners(namespace, labels) {
		r.Resync(t)
	}
}
