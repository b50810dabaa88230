package controller

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/pkg/internal/fleet"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Which change wakes which work. Each goes through indexes, so it costs what it touches.

// both calls wake with the row as it was and as it is, where there is one.
func both[T any](wake func(*T)) func(before, after *T) {
	return func(before, after *T) {
		for _, row := range []*T{after, before} {
			if row != nil {
				wake(row)
			}
		}
	}
}

func (c *Controllers) watchTenant(ctx context.Context, s *session) {
	s.conn.Services.Subscribe(ctx, both(func(service *model.Service) {
		s.pruneVerdict(service.Key)
		if service.Balancer != nil {
			c.twins.add(s.infraID, table.Key{Name: service.Twin})
		}
		if concernsUs(service) {
			c.services.add(s.infraID, service.Key)
		}
		s.bound(s.policy.Limits.Services, c.twins, c.services)
	}))
	s.conn.Pods.Subscribe(ctx, func(before, after *model.Pods) {
		if after != nil {
			c.wakeTwinOf(s, after.Service)
		}
		if before != nil && (after == nil || after.Service != before.Service) {
			c.wakeTwinOf(s, before.Service)
		}
	})
	s.conn.Nodes.Subscribe(ctx, func(before, after *model.Node) {
		both(func(node *model.Node) { c.nodes.add(s.infraID, table.Key{Name: node.Name}) })(before, after)
		if before == nil || after == nil || !before.RoutesLike(after) {
			both(func(node *model.Node) { c.wakeTwinsOn(s, node.Name) })(before, after)
		}
		s.bound(s.policy.Limits.Nodes, c.nodes)
	})
}

// bound refuses a tenant whose objects come and go under new names faster than it lets work be done.
// Its caches stay small, so no other limit would keep its queues from growing.
func (s *session) bound(objects int, loops ...*loop) {
	const departed = 10_000
	for _, l := range loops {
		if l.on && l.fair.LenOf(fleet.Name(s.infraID)) > objects+departed {
			s.conn.Refuse(fmt.Sprintf("work on more than %d objects is waiting", objects+departed))
		}
	}
}

func (c *Controllers) wakeTwinOf(s *session, key table.Key) {
	if service := s.conn.Services.Get(key); service != nil && service.Balancer != nil {
		c.twins.add(s.infraID, table.Key{Name: service.Twin})
	}
}

// wakeTwinsOn wakes the twins that have pods on the Nodes, and those that use every Node.
func (c *Controllers) wakeTwinsOn(s *session, nodes ...string) {
	services := sets.New[table.Key]()
	for _, node := range append(nodes, "") {
		for _, pods := range s.conn.PodsOn(node) {
			services.Insert(pods.Service)
		}
	}
	for service := range services {
		c.wakeTwinOf(s, service)
	}
	if !c.Twins || s.policy.Endpoints.Cluster == policy.ByNodes {
		for _, service := range s.conn.ClusterServices() {
			c.twins.add(s.infraID, table.Key{Name: service.Twin})
		}
	}
}

func (c *Controllers) watchInfra(ctx context.Context) {
	c.Directory.Subscribe(ctx, func(infraID tenant.ID) {
		c.wakeOffboard(infraID)
		for _, twin := range c.Infra.Twins(infraID) {
			c.twins.addBacklog(infraID, table.Key{Name: twin.Name})
		}
	})
	c.Infra.Services.Subscribe(ctx, c.twinChanged)
	c.Infra.Slices.Subscribe(ctx, both(func(slice *discoveryv1.EndpointSlice) { c.wakeTwin(slice.Namespace, infra.TwinOf(slice)) }))
	c.Infra.Endpoints.Subscribe(ctx, both(func(endpoints *metav1.PartialObjectMetadata) { c.wakeTwin(endpoints.Namespace, endpoints.Name) }))
	c.Infra.AllocationFailures.Subscribe(ctx, both(func(failure *infra.AllocationFailure) { c.wakeTwin(failure.Twin.Namespace, failure.Twin.Name) }))
	c.Infra.VMIs.Subscribe(ctx, both(func(vmi *model.VMI) {
		c.wakeVMI(vmi)
		c.wakeRivals(vmi)
		c.wakeDepartures(vmi.Key.Namespace)
	}))
	c.Infra.VMs.Subscribe(ctx, both(func(vm *model.VM) {
		for _, s := range c.sessionsFor(vm.Key.Namespace, vm.Labels) {
			c.vms.add(s.infraID, table.Key{Name: vm.Key.Name})
		}
		c.wakeDepartures(vm.Key.Namespace)
	}))
	c.Infra.Launchers.Subscribe(ctx, both(func(launcher *infra.Launcher) {
		for _, vmi := range c.Infra.VMIsOf(launcher) {
			c.wakeVMI(vmi)
			c.wakeRivals(vmi)
		}
	}))
	c.Infra.Hosts.Subscribe(ctx, both(func(host *infra.Host) {
		for _, vmi := range c.Infra.VMIsOn(host.Name) {
			for _, s := range c.sessionsFor(vmi.Key.Namespace, vmi.Labels) {
				if len(s.policy.Nodes.HostLabels) > 0 {
					c.vms.add(s.infraID, vmKey(vmi))
				}
			}
		}
	}))
}

func (c *Controllers) twinChanged(before, after *corev1.Service) {
	both(func(twin *corev1.Service) {
		origin, isTwin := names.OriginOf(twin)
		if !isTwin {
			return
		}
		c.twins.add(origin.InfraID, table.Key{Name: twin.Name})
		for _, peer := range c.Infra.SelectorPeers(twin) {
			c.twins.add(origin.InfraID, table.Key{Name: peer.Name})
		}
		c.services.add(origin.InfraID, origin.Service)
		c.wakeOffboard(origin.InfraID)
		if s := c.sessionOf(origin.InfraID); s != nil && after == nil {
			s.orphans.forget(twin.Name)
		}
	})(before, after)
}

func (c *Controllers) wakeTwin(namespace, name string) {
	if twin := c.Infra.Services.Get(table.Key{Namespace: namespace, Name: name}); twin != nil {
		if origin, isTwin := names.OriginOf(twin); isTwin {
			c.twins.add(origin.InfraID, table.Key{Name: name})
		}
	}
}

// wakeVMI wakes the twins that have the VMI as an endpoint. What else it touches is for the tenant's
// objects to say, and may be much, so that is not worked out on the watch that all tenants share.
func (c *Controllers) wakeVMI(vmi *model.VMI) {
	for _, slice := range c.Infra.SlicesNaming(vmi.Key) {
		c.wakeTwin(slice.Namespace, infra.TwinOf(slice))
	}
	for _, s := range c.sessionsFor(vmi.Key.Namespace, vmi.Labels) {
		c.vms.add(s.infraID, vmKey(vmi))
	}
}

// vmKey carries the hostname, which is no longer in the cache once the VMI is gone.
func vmKey(vmi *model.VMI) table.Key { return table.Key{Namespace: vmi.Hostname, Name: vmi.Key.Name} }

// wakeRivals wakes the other VMIs that report one of this one's addresses, if there are any.
func (c *Controllers) wakeRivals(vmi *model.VMI) (found bool) {
	woken := map[table.Key]bool{vmi.Key: true}
	for _, network := range vmi.Networks {
		for _, address := range network.Addresses {
			for _, rival := range c.Infra.Claimants(network.ID, address.IP) {
				if !woken[rival.Key] {
					woken[rival.Key] = true
					c.wakeVMI(rival)
				}
			}
		}
	}
	return len(woken) > 1
}

// fanOut wakes the Nodes that may run in the request's VM, and the twins that may want it.
func (p *pass) fanOut() (time.Duration, error) {
	if p.session == nil {
		return 0, nil
	}
	nodes := sets.New(p.request.Name, p.request.Namespace).Delete("")
	for _, node := range p.session.conn.NodesNaming(p.request.Name) {
		nodes.Insert(node.Name)
	}
	p.wakeTwinsOn(p.session, nodes.UnsortedList()...)
	for node := range nodes {
		p.nodes.add(p.infraID, table.Key{Name: node})
	}
	return 0, nil
}
