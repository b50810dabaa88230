package offboard

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/queue"
)

// Setup adds the controller, which watches until ctx ends. grace is the wait after a tenant's last VM has gone.
func Setup(ctx context.Context, f *fleet.Fleet, grace time.Duration) {
	r := &reconciler{fleet: f, grace: grace}
	departures := controller.New(controller.Options{
		Queue: queue.Options{Name: "offboard", Workers: 2, PerTenant: 1},
	}, r.reconcile)
	add := func(t *fleet.Tenant) {
		if t != nil && t.Departed() {
			departures.Add(t, struct{}{})
		}
	}
	addOwners := func(namespace string, labels map[string]string) {
		for _, t := range f.Owners(namespace, labels) {
			add(t)
		}
	}
	f.Infra.Services.Subscribe(ctx, store.Both(func(twin *corev1.Service) { add(f.TenantOf(twin)) }))
	f.Infra.VMIs.Subscribe(ctx, store.Both(func(vmi *model.VMI) { addOwners(vmi.Key.Namespace, vmi.Labels) }))
	f.Infra.VMs.Subscribe(ctx, store.Both(func(vm *model.VM) { addOwners(vm.Key.Namespace, vm.Labels) }))
	f.OnResync(add)
}
