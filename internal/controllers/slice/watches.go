package slice

import (
	"context"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/controllers/triggers"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/queue"
)

// Setup adds the controller, which watches until ctx ends.
func Setup(ctx context.Context, f *fleet.Fleet, on *triggers.Triggers) controller.Load {
	r := &reconciler{}
	twins := controller.New(controller.Options{
		// While the infra cluster is slow, as in a drain, changes should wait in the queue and not at the API
		// server: in the queue, all changes of one twin merge into one write. Fewer workers would merge more,
		// but then two or three namespaces with slow webhooks could take them all.
		Queue:  queue.Options{Name: "slice", Workers: 32, PerTenant: 4, ChangeTimeout: 250 * time.Millisecond},
		LogKey: "twin", MaxObjects: controller.MaxServices, IgnoresPolicy: true,
	}, r.reconcile)
	addIfExists := func(namespace, twin string) { twins.Add(f.TenantOfTwinNamed(namespace, twin), twin) }

	on.OnEndpoints(twins.AddSince)
	on.OnTwin(twins.Add)
	f.Infra.Slices.Subscribe(ctx, func(before, after *discoveryv1.EndpointSlice) {
		if _, own := r.ownUpdates.Get(after); !own {
			store.Both(func(s *discoveryv1.EndpointSlice) { addIfExists(s.Namespace, infra.TwinOf(s)) })(before, after)
		}
	})
	f.OnResync(func(t *fleet.Tenant) {
		for _, twin := range f.Infra.Held(t.InfraID) {
			twins.AddBacklog(t, twin.Name)
		}
	})
	return twins.Load()
}
