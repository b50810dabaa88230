package triggers

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/remote"
)

// watchPods follows where a tenant's pods are: its EndpointSlices and its Nodes.
func (tr *Triggers) watchPods(ctx context.Context, t *fleet.Tenant, conn *remote.Connection) {
	notify := func(services sets.Set[store.Key]) {
		seen := time.Now()
		for twin := range twinsOf(t.ListersWith(conn), services) {
			tr.endpointsChanged(t, twin, seen)
		}
	}
	conn.Pods.Subscribe(ctx, func(before, after *model.Pods) {
		services := sets.New[store.Key]()
		store.Both(func(pods *model.Pods) { services.Insert(pods.Service) })(before, after)
		notify(services)
	})
	conn.Nodes.Subscribe(ctx, func(before, after *model.Node) {
		if before == nil || after == nil || !before.RoutesLike(after) {
			notify(servicesRoutedBy(t.ListersWith(conn), before, after))
		}
	})
}

// servicesRoutedBy returns the Services whose endpoints a change of a Node may alter.
func servicesRoutedBy(l listers.Listers, before, after *model.Node) sets.Set[store.Key] {
	if before == nil {
		return servicesOn(l, after.Name)
	}
	withNewReadiness := *before
	if after != nil {
		withNewReadiness.Ready = after.Ready
	}
	if after == nil || !withNewReadiness.RoutesLike(after) {
		return servicesOn(l, before.Name)
	}
	// A VM with a ready pod is an endpoint whether its Node is ready or not.
	services := servicesOn(l)
	for _, pods := range l.Remote.PodsOn(after.Name) {
		hasReadyPod := slices.ContainsFunc(pods.Placements, func(p model.Placement) bool {
			return p.Node == after.Name && p.Health == model.Ready
		})
		if !hasReadyPod {
			services.Insert(pods.Service)
		}
	}
	return services
}

// servicesOn returns the Services that have a pod on one of the Nodes, and those that use every Node.
func servicesOn(l listers.Listers, nodes ...string) sets.Set[store.Key] {
	const noNode = "" // an endpoint that names no Node is a placeholder, and its Service uses every Node
	services := sets.New[store.Key]()
	for _, node := range append(nodes, noNode) {
		for _, pods := range l.Remote.PodsOn(node) {
			services.Insert(pods.Service)
		}
	}
	if !l.Twins || l.Policy.Endpoints.Cluster == policy.ByNodes {
		for _, service := range l.Remote.ClusterServices() {
			services.Insert(service.Key)
		}
	}
	return services
}

// twinsOf returns the twin names of those Services that are load balancers.
func twinsOf(l listers.Listers, services sets.Set[store.Key]) sets.Set[string] {
	twins := sets.New[string]()
	for key := range services {
		if service := l.Remote.Services.Get(key); service != nil && service.Balancer != nil {
			twins.Insert(l.TwinName(service))
		}
	}
	return twins
}
