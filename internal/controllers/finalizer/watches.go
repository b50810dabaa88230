package finalizer

import (
	"context"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/controllers/triggers"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/queue"
)

// Setup adds the controller, which watches until ctx ends. grace is the wait before a release that no
// finalizer asked for.
func Setup(ctx context.Context, f *fleet.Fleet, on *triggers.Triggers, grace time.Duration) {
	services := controller.New(controller.Options{
		Queue:  queue.Options{Name: "finalizer", Workers: 32, PerTenant: 2, MaxBacklog: 64},
		LogKey: "service", MaxObjects: controller.MaxServices,
	}, reconciler{grace: grace}.reconcile)
	add := func(t *fleet.Tenant, key store.Key) {
		if l := t.Listers(); l.Remote != nil && mayNeedWrite(l, l.Remote.Services.Get(key)) {
			services.Add(t, key)
		}
	}

	on.OnService(add)
	// The last Service of a parked twin keeps its finalizer until the twin's slices are gone.
	f.Infra.Slices.Subscribe(ctx, store.Both(func(slice *discoveryv1.EndpointSlice) {
		twin := f.Infra.Services.Get(store.Key{Namespace: slice.Namespace, Name: infra.TwinOf(slice)})
		if twin == nil || !names.IsParked(twin) {
			return
		}
		if t := f.TenantOf(twin); t != nil {
			origin, _ := names.OriginOf(twin)
			add(t, origin.Service)
		}
	}))
	f.OnResync(func(t *fleet.Tenant) {
		l := t.Listers()
		if l.Remote == nil {
			return
		}
		for _, service := range l.Remote.Services.All() {
			if mayNeedWrite(l, service) {
				services.AddBacklog(t, service.Key)
			}
		}
	})
}

// mayNeedWrite reports whether the Service, which may be nil, has the finalizer without wanting a twin, or
// wants a twin without having the finalizer.
func mayNeedWrite(l listers.Listers, service *model.Service) bool {
	return service != nil && service.HasFinalizer != l.WantsTwin(service)
}
