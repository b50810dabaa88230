package service

import (
	"context"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/controllers/triggers"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/queue"
	"github.com/kvfleet/kvfleet/internal/remote"
)

// endpointsDelay is how long a change of endpoints waits. The slices are written first, and the change and
// the write that follows it then cost one reconcile here.
const endpointsDelay = 250 * time.Millisecond

// Setup adds the controller, which watches until ctx ends. It waits for the slice controller during a drain.
func Setup(ctx context.Context, f *fleet.Fleet, on *triggers.Triggers, sliceLoad controller.Load) {
	services := controller.New(controller.Options{
		Queue: queue.Options{
			Name: "service", Workers: 32, PerTenant: 2, MaxBacklog: 64,
			PostponeWhile: sliceLoad.Crowded, MaxPostponement: 2 * time.Second,
		},
		LogKey: "service", MaxObjects: controller.MaxServices,
	}, reconcile)
	twinChanged := func(t *fleet.Tenant, twin string) {
		for _, service := range servicesOf(t, twin) {
			services.Add(t, service)
		}
	}
	endpointsChanged := func(t *fleet.Tenant, twin string, _ time.Time) {
		for _, service := range servicesOf(t, twin) {
			services.AddAfter(t, service, endpointsDelay)
		}
	}

	on.OnService(services.Add)
	on.OnTwin(twinChanged)
	on.OnEndpoints(endpointsChanged)
	f.Infra.Slices.Subscribe(ctx, store.Both(func(slice *discoveryv1.EndpointSlice) {
		twin := infra.TwinOf(slice)
		endpointsChanged(f.TenantOfTwinNamed(slice.Namespace, twin), twin, time.Time{})
	}))
	f.OnEngage(func(ctx context.Context, t *fleet.Tenant, _ *remote.Connection) {
		add := func(service store.Key) { services.Add(t, service) }
		t.TwinFailures.Subscribe(ctx, add)
		t.SliceFailures.Subscribe(ctx, add)
	})
	f.OnResync(func(t *fleet.Tenant) {
		for _, service := range allServices(t) {
			services.AddBacklog(t, service)
		}
	})
}

// servicesOf returns the Services whose status depends on a twin name. t may be nil.
func servicesOf(t *fleet.Tenant, name string) (keys []store.Key) {
	if t == nil {
		return nil
	}
	l := t.Listers()
	for _, service := range l.ServicesWanting(name) {
		keys = append(keys, service.Key)
	}
	if twin := l.Twin(name); twin != nil && names.IsParked(twin) { // its last Service waits for the slices to go
		origin, _ := names.OriginOf(twin)
		keys = append(keys, origin.Service)
	}
	return keys
}

// allServices includes those with a status in memory, which may have gone while the tenant was down.
func allServices(t *fleet.Tenant) (keys []store.Key) {
	conn := t.Conn()
	if conn == nil {
		return nil
	}
	for _, service := range conn.Services.All() {
		if triggers.Concerns(service) {
			keys = append(keys, service.Key)
		}
	}
	for key := range t.Services.All {
		keys = append(keys, key)
	}
	return keys
}
