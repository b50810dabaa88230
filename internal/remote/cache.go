package remote

import (
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
)

// Cache holds the objects of one tenant.
type Cache struct {
	Services *store.Store[model.Service]
	// Pods has one entry for each EndpointSlice.
	Pods   *store.Store[model.Pods]
	Nodes  *store.Store[model.Node]
	Leases *store.Store[Lease]
}

// NewCache returns a Cache with no objects.
func NewCache() Cache {
	return Cache{
		Services: store.New(servicesByTwin, clusterServices, servicesByClaim),
		Pods:     store.New(podsByService, podsByNode),
		Nodes:    store.New(nodesByVM),
		Leases:   store.New[Lease](),
	}
}

var (
	servicesByTwin = store.NewIndex(func(s *model.Service) []string {
		if s.Balancer == nil {
			return nil
		}
		return []string{s.Twin}
	})
	clusterServices = store.NewIndex(func(s *model.Service) []string {
		if s.Balancer == nil || s.Balancer.Local {
			return nil
		}
		return []string{""}
	})
	podsByService = store.NewIndex(func(p *model.Pods) []string { return []string{p.Service.String()} })
	podsByNode    = store.NewIndex(func(p *model.Pods) []string {
		nodes := make([]string, len(p.Placements))
		for i, placement := range p.Placements {
			nodes[i] = placement.Node
		}
		return nodes
	})
	servicesByClaim = store.NewIndex(func(s *model.Service) (terms []string) {
		for _, claim := range s.StatedClaims() {
			terms = append(terms, claim.Term())
		}
		return terms
	})
	nodesByVM = store.NewIndex((*model.Node).VMKeys)
)

// ServicesNaming returns the LoadBalancer Services whose UID gives this twin name. There is more
// than one only if the tenant forges UIDs.
func (c Cache) ServicesNaming(twin string) []*model.Service {
	return c.Services.Find(servicesByTwin, twin)
}

// ClusterServices returns the LoadBalancer Services whose externalTrafficPolicy is Cluster.
func (c Cache) ClusterServices() []*model.Service { return c.Services.Find(clusterServices, "") }

// PodsOf returns the slices of a Service.
func (c Cache) PodsOf(service store.Key) []*model.Pods {
	return c.Pods.Find(podsByService, service.String())
}

// PodsOn returns the slices with an endpoint on the Node. The name "" finds endpoints that name no Node.
func (c Cache) PodsOn(node string) []*model.Pods { return c.Pods.Find(podsByNode, node) }

// NodesNaming returns the Nodes that may run in a VM of this name, or with this firmware UUID.
func (c Cache) NodesNaming(vm string) []*model.Node { return c.Nodes.Find(nodesByVM, vm) }

// ServicesWith returns the Services that make the claim. For a claim by name, the Service may be of any type.
func (c Cache) ServicesWith(claim model.Claim) []*model.Service {
	if claim.Kind != model.ByName {
		return c.Services.Find(servicesByClaim, claim.Term())
	}
	if service := c.Services.Get(store.Key{Namespace: claim.Namespace, Name: claim.Value}); service != nil {
		return []*model.Service{service}
	}
	return nil
}

// CountServicesWith counts the Services that make the claim, which must not be a claim by name.
func (c Cache) CountServicesWith(claim model.Claim) int {
	return c.Services.Count(servicesByClaim, claim.Term())
}
