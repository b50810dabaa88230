package sliceplan

import (
	"fmt"
	"math/big"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

// twinPort is a port of the twin, as its slices list it.
type twinPort struct {
	discoveryv1.EndpointPort
	// tenantName is the port's name in the tenant's Service, if inService says that it is still there.
	tenantName string
	inService  bool
}

// twinPorts gives each of the twin's ports the node port that the Service has now, so that traffic
// follows a new node port even while a write to the twin fails.
func twinPorts(v desired.View) []twinPort {
	ports := make([]twinPort, len(v.Twin.Spec.Ports))
	for i, p := range v.Twin.Spec.Ports {
		nodePort := p.TargetPort.IntVal
		for _, wanted := range v.Service.Balancer.Ports {
			if wanted.Port == p.Port && wanted.Protocol == p.Protocol && wanted.NodePort != 0 {
				nodePort = wanted.NodePort
				ports[i].tenantName, ports[i].inService = wanted.Name, true
			}
		}
		ports[i].EndpointPort = discoveryv1.EndpointPort{
			Name: &p.Name, Protocol: &p.Protocol, Port: &nodePort, AppProtocol: p.AppProtocol,
		}
	}
	return ports
}

// portSet is a set of indexes into the twin's ports: the bytes of a big.Int that has a bit for each. It is a
// string so that it can be compared.
type portSet string

const (
	noPorts portSet = ""
	// allPorts is no other set's value, because the bytes of a big.Int never start with zero.
	allPorts portSet = "\x00"
)

func (p portSet) bits() *big.Int { return new(big.Int).SetBytes([]byte(p)) }

func (p portSet) has(index int) bool { return p == allPorts || p.bits().Bit(index) == 1 }

func (p portSet) union(other portSet) portSet {
	switch {
	case p == other, p == noPorts, other == allPorts:
		return other
	case other == noPorts, p == allPorts:
		return p
	default:
		return portSet(new(big.Int).Or(p.bits(), other.bits()).Bytes())
	}
}

// portsWhere returns allPorts if every port matches, so that equal sets are equal strings.
func (s *endpointSet) portsWhere(match func(index int, port twinPort) bool) portSet {
	var bits big.Int
	all := true
	for i, port := range s.ports {
		if match(i, port) {
			bits.SetBit(&bits, i, 1)
		} else {
			all = false
		}
	}
	if all {
		return allPorts
	}
	return portSet(bits.Bytes())
}

// portsNamed returns the twin's ports that a tenant's slice with these port names serves. A port that the
// Service no longer has stays as it is until the twin is written.
func (s *endpointSet) portsNamed(listed []string) portSet {
	if len(listed) == 0 {
		return noPorts
	}
	return s.portsWhere(func(_ int, port twinPort) bool {
		return !port.inService || slices.Contains(listed, port.tenantName)
	})
}

// groupByPorts sets each choice's PortGroup, and returns those that have a port.
func (s *endpointSet) groupByPorts(chosen []*choice) []*choice {
	if s.ports == nil {
		s.keepWrittenPorts(chosen)
		return chosen
	}
	readySomewhere := noPorts
	for _, c := range chosen {
		readySomewhere = readySomewhere.union(c.readyPorts)
	}
	groups := map[portSet]int{}
	groupOf := func(ports portSet) int {
		if _, found := groups[ports]; !found {
			groups[ports] = len(s.plan.PortGroups)
			s.plan.PortGroups = append(s.plan.PortGroups, s.list(ports))
		}
		return groups[ports]
	}
	groupOf(allPorts)
	return slices.DeleteFunc(chosen, func(c *choice) bool {
		ports := s.forwarded(c, s.served(c, readySomewhere))
		if ports == noPorts {
			return true
		}
		c.PortGroup = groupOf(ports)
		return false
	})
}

// served returns the ports for which the VM has a pod. A VM is one endpoint, so a port with only draining pods is
// ready together with the VM's other ports. It therefore counts only if no VM has a ready pod for it.
func (s *endpointSet) served(c *choice, readySomewhere portSet) portSet {
	if c.readyPorts == allPorts {
		return allPorts
	}
	return s.portsWhere(func(i int, _ twinPort) bool {
		if c.drainingPorts.has(i) && (c.Draining || !readySomewhere.has(i)) {
			return true
		}
		return c.readyPorts.has(i)
	})
}

// forwarded narrows ports to those that the VM's interface forwards, and says which it does not.
func (s *endpointSet) forwarded(c *choice, ports portSet) portSet {
	network := c.vmi.Network(s.Policy.VMs.Network)
	if network == nil || len(network.Ports) == 0 {
		return ports
	}
	var closed []string
	open := s.portsWhere(func(i int, port twinPort) bool {
		if ports.has(i) && !network.Forwards(*port.Protocol, *port.Port) {
			closed = append(closed, fmt.Sprintf("%d/%s", *port.Port, *port.Protocol))
			return false
		}
		return ports.has(i)
	})
	why := desired.Causef(names.PortNotForwarded,
		"the interface of VM %s lists its ports, and not the node port %s", c.VM, text.List(closed, 3))
	if open == noPorts {
		s.skip(Skip{Node: c.nodeName, VM: c.VM, Cause: why})
	} else if len(closed) > 0 {
		s.note(c, why)
	}
	return open
}

func (s *endpointSet) list(ports portSet) (listed []discoveryv1.EndpointPort) {
	for i, port := range s.ports {
		if ports.has(i) {
			listed = append(listed, port.EndpointPort)
		}
	}
	return listed
}

// keepWrittenPorts gives each VM the ports of the slice that it is in. A new VM gets those of the first slice.
func (s *endpointSet) keepWrittenPorts(chosen []*choice) {
	groupOfSlice := make([]int, len(s.slices))
	for i, slice := range s.slices {
		ports := slice.Ports
		if len(ports) == 0 { // Kubernetes' slice for a selector that finds no Pod
			ports = targetPorts(s.Twin)
		}
		groupOfSlice[i] = slices.IndexFunc(s.plan.PortGroups, func(group []discoveryv1.EndpointPort) bool {
			return reflect.DeepEqual(group, ports)
		})
		if groupOfSlice[i] < 0 {
			groupOfSlice[i] = len(s.plan.PortGroups)
			s.plan.PortGroups = append(s.plan.PortGroups, ports)
		}
	}
	for _, c := range chosen {
		c.PortGroup = groupOfSlice[s.written[c.VM].slice]
	}
}

func targetPorts(twin *corev1.Service) (ports []discoveryv1.EndpointPort) {
	for _, p := range twin.Spec.Ports {
		ports = append(ports, discoveryv1.EndpointPort{
			Name: &p.Name, Protocol: &p.Protocol, Port: &p.TargetPort.IntVal, AppProtocol: p.AppProtocol,
		})
	}
	return ports
}
