package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
			c.twins.add(s.home, table.Key{Name: service.Twin})
		}
		if concernsUs(service) {
			c.services.add(s.home, service.Key)
		}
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
		both(func(node *model.Node) { c.nodes.add(s.home, table.Key{Name: node.Name}) })(before, after)
		if before == nil || after == nil || !before.RoutesLike(after) {
			both(func(node *model.Node) { c.wakeTwinsOn(s, node.Name) })(before, after)
		}
	})
}

func (c *Controllers) wakeTwinOf(s *session, key table.Key) {
	if service := s.conn.Services.Get(key); service != nil && service.Balancer != nil {
		c.twins.add(s.home, table.Key{Name: service.Twin})
	}
}

// wakeTwinsOn wakes the twins that have pods on the Nodes, and those that use every Node.
func (c *Controllers) wakeTwinsOn(s *session, nodes ...string) {
	for _, node := range append(nodes, "") {
		for _, pods := range s.conn.PodsOn(node) {
			c.wakeTwinOf(s, pods.Service)
		}
	}
	if !c.Twins || s.policy.Endpoints.Cluster == policy.ByNodes {
		for _, service := range s.conn.ClusterServices() {
			c.twins.add(s.home, table.Key{Name: service.Twin})
		}
	}
}

func (c *Controllers) watchInfra(ctx context.Context) {
	c.Directory.Subscribe(ctx, func(home tenant.ID) {
		c.wakeOffboard(home)
		for _, twin := range c.Infra.Twins(home) {
			c.twins.addBacklog(home, table.Key{Name: twin.Name})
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
			c.wakeNodes(s, nodesIn(s, vm.Key.Name, ""))
		}
		c.wakeDepartures(vm.Key.Namespace)
	}))
	c.Infra.Launchers.Subscribe(ctx, both(func(launcher *infra.Launcher) {
		for _, vmi := range c.Infra.VMIsOf(launcher) {
			if c.wakeRivals(vmi) {
				c.wakeVMI(vmi)
			}
		}
	}))
	c.Infra.Hosts.Subscribe(ctx, both(func(host *infra.Host) {
		for _, vmi := range c.Infra.VMIsOn(host.Name) {
			for _, s := range c.sessionsFor(vmi.Key.Namespace, vmi.Labels) {
				if len(s.policy.Nodes.HostLabels) > 0 {
					c.wakeNodes(s, nodesIn(s, vmi.Key.Name, vmi.Hostname))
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
		c.twins.add(origin.Home, table.Key{Name: twin.Name})
		c.services.add(origin.Home, origin.Service)
		c.wakeOffboard(origin.Home)
		if s := c.sessionOf(origin.Home); s != nil && after == nil {
			s.orphans.forget(twin.Name)
			s.overQuota.each(func(name string, _ struct{}) { c.twins.addBacklog(s.home, table.Key{Name: name}) })
		}
	})(before, after)
}

func (c *Controllers) wakeTwin(namespace, name string) {
	if twin := c.Infra.Services.Get(table.Key{Namespace: namespace, Name: name}); twin != nil {
		if origin, isTwin := names.OriginOf(twin); isTwin {
			c.twins.add(origin.Home, table.Key{Name: name})
		}
	}
}

// wakeVMI wakes the twins that have the VMI as an endpoint or may want it, and its Node.
func (c *Controllers) wakeVMI(vmi *model.VMI) {
	for _, slice := range c.Infra.SlicesNaming(vmi.Key) {
		c.wakeTwin(slice.Namespace, infra.TwinOf(slice))
	}
	for _, s := range c.sessionsFor(vmi.Key.Namespace, vmi.Labels) {
		nodes := nodesIn(s, vmi.Key.Name, vmi.Hostname)
		c.wakeTwinsOn(s, nodes...)
		c.wakeNodes(s, nodes)
	}
}

// wakeRivals wakes the other VMIs that report one of this one's addresses, if there are any.
func (c *Controllers) wakeRivals(vmi *model.VMI) (found bool) {
	for _, network := range vmi.Networks {
		for _, address := range network.Addresses {
			for _, rival := range c.Infra.Claimants(network.ID, address.IP) {
				if rival.Key != vmi.Key {
					c.wakeVMI(rival)
					found = true
				}
			}
		}
	}
	return found
}

// nodesIn returns the names that a Node in the VM may have.
func nodesIn(s *session, vm, hostname string) []string {
	nodes := []string{vm}
	if hostname != "" && hostname != vm {
		nodes = append(nodes, hostname)
	}
	for _, node := range s.conn.NodesNaming(vm) {
		if node.Name != vm {
			nodes = append(nodes, node.Name)
		}
	}
	return nodes
}

func (c *Controllers) wakeNodes(s *session, nodes []string) {
	for _, node := range nodes {
		c.nodes.add(s.home, table.Key{Name: node})
	}
}
