package slice

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
			if missedMigration(f.Infra, twin) {
				twins.Add(t, twin.Name)
			} else {
				twins.AddBacklog(t, twin.Name)
			}
		}
	})
	return twins.Load()
}

// missedMigration reports whether one of the twin's endpoints names a VM on a host that it has left. A shard's new
// owner writes such twins before it checks the others, because they are losing traffic.
func missedMigration(cache *infra.Cache, twin *corev1.Service) bool {
	for _, slice := range cache.SlicesOf(client.ObjectKeyFromObject(twin)) {
		for _, endpoint := range slice.Endpoints {
			if endpoint.TargetRef == nil || endpoint.NodeName == nil {
				continue
			}
			vmi := cache.VMIs.Get(store.Key{Namespace: slice.Namespace, Name: endpoint.TargetRef.Name})
			if vmi != nil && vmi.Host != *endpoint.NodeName {
				return true
			}
		}
	}
	return false
}
