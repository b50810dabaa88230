package endpoints

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/queue"
)

// delay merges the slice writes that one change causes. It is short, because some data planes read only Endpoints.
const delay = 25 * time.Millisecond

// Setup adds the controller, which watches until ctx ends. In a drain, it gives the slices a short lead.
func Setup(ctx context.Context, f *fleet.Fleet, sliceLoad controller.Load) {
	twins := controller.New(controller.Options{
		// With few workers these writes take little of the API server from the slices.
		Queue: queue.Options{
			Name: "endpoints", Workers: 2, PerTenant: 1, ChangeTimeout: 250 * time.Millisecond,
			PostponeWhile: sliceLoad.Crowded, MaxPostponement: 200 * time.Millisecond,
		},
		LogKey: "twin", IgnoresPolicy: true,
	}, reconcile)
	add := func(namespace, twin string) { twins.AddAfter(f.TenantOfTwinNamed(namespace, twin), twin, delay) }

	f.Infra.Services.Subscribe(ctx, store.Both(func(twin *corev1.Service) { add(twin.Namespace, twin.Name) }))
	f.Infra.Slices.Subscribe(ctx, store.Both(func(slice *discoveryv1.EndpointSlice) {
		add(slice.Namespace, infra.TwinOf(slice))
	}))
	f.Infra.Endpoints.Subscribe(ctx, store.Both(func(object *model.EndpointsObject) {
		add(object.Key.Namespace, object.Key.Name)
	}))
	f.OnResync(func(t *fleet.Tenant) {
		for _, twin := range f.Infra.Held(t.InfraID) {
			twins.AddBacklog(t, twin.Name)
		}
	})
}
