package loadbalancer

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controllers/vm"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/remote"
)

func (r *sliceReconciler) WatchInfra(ctx context.Context) {
	cache := r.fleet.Infra
	cache.Services.Subscribe(ctx, store.Both(func(twin *corev1.Service) {
		r.slices.Add(r.fleet.TenantOf(twin), store.Key{Name: twin.Name})
	}))
	cache.Slices.Subscribe(ctx, store.Both(func(slice *discoveryv1.EndpointSlice) { r.addTwin(slice.Namespace, infra.TwinOf(slice)) }))
	cache.Endpoints.Subscribe(ctx, store.Both(func(endpoints *metav1.PartialObjectMetadata) { r.addTwin(endpoints.Namespace, endpoints.Name) }))
	cache.AllocationFailures.Subscribe(ctx, store.Both(func(failure *infra.AllocationFailure) { r.addTwin(failure.Twin.Namespace, failure.Twin.Name) }))
	// The twins that have a VMI as an endpoint follow it at once. See vmChanged for those that may want it.
	vm.Watch(ctx, r.fleet, func(vmi *model.VMI) {
		for _, slice := range cache.SlicesNaming(vmi.Key) {
			r.addTwin(slice.Namespace, infra.TwinOf(slice))
		}
	})
}

func (r *sliceReconciler) WatchTenant(ctx context.Context, t *engine.Tenant, conn *remote.Connection) {
	conn.Services.Subscribe(ctx, store.Both(func(service *model.Service) {
		pruneVerdict(t, conn, service.Key)
		if service.Balancer != nil && !r.fleet.Twins {
			r.slices.Add(t, t.TwinKey(service))
			r.slices.Bound(t, conn, t.Spec().Policy.Limits.Services)
		}
	}))
	conn.Pods.Subscribe(ctx, func(before, after *model.Pods) {
		if after != nil {
			r.addService(t, conn, after.Service, time.Now())
		}
		if before != nil && (after == nil || after.Service != before.Service) {
			r.addService(t, conn, before.Service, time.Now())
		}
	})
	conn.Nodes.Subscribe(ctx, func(before, after *model.Node) {
		if before == nil || after == nil || !before.RoutesLike(after) {
			store.Both(func(node *model.Node) { r.addServicesOn(t, conn, []string{node.Name}, time.Now()) })(before, after)
		}
	})
}

func (r *sliceReconciler) Resync(t *engine.Tenant) {
	for _, twin := range r.fleet.Infra.Held(t.InfraID) {
		r.slices.AddBacklog(t, store.Key{Name: twin.Name})
	}
	if !r.fleet.Twins {
		addBalancers(r.slices, t)
	}
	if conn := t.Conn(); conn != nil {
		for _, service := range conn.Services.All() {
			pruneVerdict(t, conn, service.Key)
		}
	}
}

// vmChanged is called by the vm controller.
func (r *sliceReconciler) vmChanged(w *engine.Work, nodes []string) {
	r.addServicesOn(w.Tenant, w.Conn, nodes, w.Changed)
}

// addServicesOn queues the Services that have pods on the Nodes, and those that use every Node.
func (r *sliceReconciler) addServicesOn(t *engine.Tenant, conn *remote.Connection, nodes []string, seen time.Time) {
	services := sets.New[store.Key]()
	for _, node := range append(nodes, "") {
		for _, pods := range conn.PodsOn(node) {
			services.Insert(pods.Service)
		}
	}
	if !r.fleet.Twins || t.Spec().Policy.Endpoints.Cluster == policy.ByNodes {
		for _, service := range conn.ClusterServices() {
			services.Insert(service.Key)
		}
	}
	for service := range services {
		r.addService(t, conn, service, seen)
	}
}

func (r *sliceReconciler) addService(t *engine.Tenant, conn *remote.Connection, key store.Key, seen time.Time) {
	if service := conn.Services.Get(key); service != nil && service.Balancer != nil {
		r.slices.AddSince(t, t.TwinKey(service), seen)
	}
}

func (r *sliceReconciler) addTwin(namespace, name string) {
	if twin := r.fleet.Infra.Services.Get(store.Key{Namespace: namespace, Name: name}); twin != nil {
		r.slices.Add(r.fleet.TenantOf(twin), store.Key{Name: name})
	}
}

// pruneVerdict forgets the verdict on a Service that no longer wants a twin.
func pruneVerdict(t *engine.Tenant, conn *remote.Connection, key store.Key) {
	if service := conn.Services.Get(key); service == nil || !t.InfraSnapshot().WantsTwin(service) {
		t.Verdicts.Forget(key)
		t.Told.Forget(key)
	}
}
