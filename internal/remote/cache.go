package remote

import (
	"time"
	"unsafe"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Cache is what kvfleet knows of one tenant.
type Cache struct {
	Services *store.Store[model.Service]
	Pods     *store.Store[model.Pods]
	Nodes    *store.Store[model.Node]
	Leases   *store.Store[Lease]
}

// Lease is the one that the tenant's own cloud controller manager holds.
type Lease struct {
	// Expiry is by this machine's clock, and zero if the Lease was released.
	Expiry  time.Time
	renewed time.Time
}

// NewCache returns a Cache with no rows.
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

// PodsOn returns the slices with an endpoint on the Node, or with one on none if node is empty.
func (c Cache) PodsOn(node string) []*model.Pods { return c.Pods.Find(podsByNode, node) }

// NodesNaming returns the Nodes that may run in a VM of this name, or with this firmware UUID.
func (c Cache) NodesNaming(vm string) []*model.Node { return c.Nodes.Find(nodesByVM, vm) }

// KCCMLease returns nil if the tenant has never had a cloud controller manager.
func (c Cache) KCCMLease() *Lease { return c.Leases.Get(names.KCCMLease) }

// readLease trusts the holder's clock only at first sight, and then only if it is not ahead.
func (c Cache) readLease(lease *coordinationv1.Lease) *Lease {
	const defaultSeconds = 15
	if ptr.Deref(lease.Spec.HolderIdentity, "") == "" || lease.Spec.RenewTime == nil {
		return &Lease{}
	}
	renewed, from, before := lease.Spec.RenewTime.Time, time.Now(), c.KCCMLease()
	if before != nil && before.renewed.Equal(renewed) {
		return before
	}
	if wentBack := before != nil && renewed.Before(before.renewed); (before == nil || wentBack) && renewed.Before(from) {
		from = renewed
	}
	return &Lease{renewed: renewed, Expiry: from.Add(time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, defaultSeconds)) * time.Second)}
}

// The weights estimate the memory that a row holds, with its share of the indexes.

// balancerOverhead includes what the controllers note about a LoadBalancer Service.
const entryOverhead, balancerOverhead = 96, 1024

func weighService(s *model.Service) int {
	weight := len(s.UID) + 2*len(s.Retention.AddressName) + len(s.Retention.Retain) + weighAll(s.Conditions, (*metav1.Condition).Size)
	if b := s.Balancer; b != nil {
		weight += balancerOverhead + len(b.Class) + len(b.Affinity) + len(b.RequestedIP) + len(b.Selector) + weighMap(b.Annotations) +
			weighAll(b.Ports, (*corev1.ServicePort).Size) + weighAll(b.SourceRanges, length) + weighAll(b.Families, length) +
			weighAll(b.Ingress, func(i *corev1.LoadBalancerIngress) int { return i.Size() + entryOverhead*len(i.Ports) })
	}
	return weight
}

func weighPods(p *model.Pods) int {
	return 2*len(p.Service.Name) + len(p.Family) + weighAll(p.Placements, func(p *model.Placement) int { return entryOverhead + len(p.Node) })
}

func weighNode(n *model.Node) int {
	return len(n.UID) + len(n.ProviderID) + len(n.InstanceID) + len(n.SystemUUID) + len(n.ProvidedIPs) + len(n.Ready) + weighMap(n.Labels) +
		len(n.BootID) + len(n.VMNote) +
		weighAll(n.Taints, (*corev1.Taint).Size) + weighAll(n.Addresses, (*corev1.NodeAddress).Size)
}

func weighAll[T any](items []T, content func(*T) int) (weight int) {
	for i := range items {
		weight += int(unsafe.Sizeof(items[i])) + content(&items[i])
	}
	return weight
}

func weighMap(entries map[string]string) (weight int) {
	for key, value := range entries {
		weight += entryOverhead + len(key) + len(value)
	}
	return weight
}

func length[S ~string](s *S) int { return len(*s) }
