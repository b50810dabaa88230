package sliceplan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/location"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// endpointSet gathers the endpoints of one family, and the reasons for those left out.
type endpointSet struct {
	desired.View
	family corev1.IPFamily
	// slices are the family's editable ones. written has their endpoints by VM, and stored their annotations.
	slices  []*discoveryv1.EndpointSlice
	written map[string]writtenEndpoint
	stored  annotations
	// ports are those of the twin. They are nil while each endpoint keeps the ports of its slice.
	ports []twinPort
	// everyNode says that the endpoints follow the ready Nodes, and not the Service's pods.
	everyNode bool
	// readyElsewhere are the addresses that another manager's slices send traffic to.
	readyElsewhere map[netip.Addr]bool

	chosen map[string]*choice
	plan   FamilyPlan
}

// writtenEndpoint is an endpoint with the index of its slice in endpointSet.slices.
type writtenEndpoint struct {
	Endpoint
	slice int
}

// choice is an endpoint, with what it was chosen from.
type choice struct {
	Endpoint
	vmi *model.VMI
	// node is nil while the tenant is out of reach, and for a pod whose Node is not known.
	node     *model.Node
	nodeName string
	// readyPorts and drainingPorts are the ports on which a pod in the VM can be reached.
	readyPorts, drainingPorts portSet
	// doubt says why the endpoint stays where it was, if it does.
	doubt desired.Cause
	// isNew says that the slices do not have this VMI yet.
	isNew bool
	// hold is the most severe hold other than a warm-up. warmUp is warming, proxyNotReady or notHeld.
	hold, warmUp hold
	warmingSince time.Time
}

func newEndpointSet(v desired.View, family corev1.IPFamily, editable []*discoveryv1.EndpointSlice) *endpointSet {
	s := &endpointSet{View: v, family: family, slices: ofFamily(editable, family), plan: FamilyPlan{Family: family}}
	size := 1
	for _, slice := range s.slices {
		size += len(slice.Endpoints)
	}
	s.written = make(map[string]writtenEndpoint, size)
	s.chosen = make(map[string]*choice, size)
	for index, slice := range s.slices {
		s.stored.read(slice)
		if len(s.written) == 0 {
			s.stored.settings = slice.Annotations[names.VMsAnnotation]
		}
		for i := range slice.Endpoints {
			if e := ReadEndpoint(&slice.Endpoints[i]); e.VM != "" {
				s.written[e.VM] = writtenEndpoint{Endpoint: e, slice: index}
			}
		}
	}
	return s
}

// followWritten keeps the VMs last written and only follows their moves and deletions, so that not
// knowing where the pods are cuts no traffic.
func (s *endpointSet) followWritten() {
	for _, e := range s.written {
		if vmi := s.OwnVMI(e.VM); vmi != nil && vmi.UID == e.UID {
			s.add(candidate{vmi: vmi, draining: e.Draining})
		}
	}
	if len(s.chosen) == 0 && s.clusterTwinOfUnknownTenant() {
		s.followWorkers()
	}
}

func (s *endpointSet) clusterTwinOfUnknownTenant() bool {
	// Under forceClusterPolicy the twin does not show whether its Service is Local.
	isCluster := s.Twin.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal &&
		!s.Policy.Services.ForceClusterPolicy
	followsNodes := s.Policy.Endpoints.Cluster == policy.ByNodes && len(s.Twin.Spec.Selector) == 0
	return s.Service == nil && isCluster && followsNodes && len(s.Inventory.Nodes()) == 0
}

// followWorkers chooses the running workers, as a selector would.
func (s *endpointSet) followWorkers() {
	s.everyNode = true
	for _, vmi := range s.Inventory.VMIsLabelled(s.WorkerSelector()) {
		if vmi.Running {
			s.add(candidate{vmi: vmi, ports: allPorts})
		}
	}
}

// followService chooses the VMs for a Service that is known.
func (s *endpointSet) followService() {
	s.ports = twinPorts(s.View)
	s.plan.annotations.boots = map[string]string{}
	var pods []*model.Pods
	for _, slice := range s.Pods {
		if slice.Family == s.family {
			pods = append(pods, slice)
		}
	}
	if s.Backends() == policy.ByNodes || onlyPlaceholders(pods) {
		s.followNodes()
	} else {
		s.followPods(pods)
	}
}

// followPods chooses each running VM that holds a ready or draining pod.
func (s *endpointSet) followPods(pods []*model.Pods) {
	serving, unready := map[string]bool{}, map[string]portSet{}
	for _, slice := range pods {
		ports := s.portsNamed(slice.Ports)
		if ports == noPorts {
			continue
		}
		for _, pod := range slice.Placements {
			switch {
			case pod.Health == model.Unready:
				unready[pod.Node] = unready[pod.Node].union(ports)
				continue
			case pod.Node == "":
				s.skip(Skip{Cause: desired.Causef(names.PodWithoutNode, "an endpoint names no Node")})
			default:
				s.addNode(candidate{nodeName: pod.Node, ports: ports, draining: pod.Health == model.Draining})
			}
			serving[pod.Node] = true
		}
	}
	maps.DeleteFunc(unready, func(node string, _ portSet) bool { return serving[node] })
	for node := range unready {
		s.skip(Skip{Node: node, Cause: desired.Causef(names.PodsNotReady, "no pod on Node %s is ready", node)})
	}
	s.keepLastOnUnknownNodes(unready)
}

func onlyPlaceholders(pods []*model.Pods) bool {
	found := false
	for _, slice := range pods {
		for _, pod := range slice.Placements {
			if pod.Health == model.Ready && pod.Node != "" {
				return false
			}
			found = found || pod.Health == model.Ready
		}
	}
	return found
}

// OnlyPlaceholders reports whether there are ready endpoints and none of them names a Node. Cilium's
// Gateway and Ingress write such an endpoint for a Service that every Node answers.
func OnlyPlaceholders(placements []model.Placement) bool {
	return onlyPlaceholders([]*model.Pods{{Placements: placements}})
}

// followNodes chooses the VM of each ready Node.
func (s *endpointSet) followNodes() {
	s.everyNode = true
	unready := map[string]portSet{}
	anyReady, anyMatched := false, false
	for _, node := range s.Inventory.Nodes() {
		if node.Ready != corev1.ConditionTrue {
			s.skip(Skip{Node: node.Name, Cause: desired.Causef(names.NodeNotReady, "Node %s is not ready", node.Name)})
			unready[node.Name] = allPorts
			continue
		}
		matched := s.addNode(candidate{nodeName: node.Name, ports: allPorts})
		anyReady, anyMatched = true, anyMatched || matched
	}
	s.keepLastOnUnknownNodes(unready)
	// Nodes that cannot be matched to their VMs were served by a selector, and must be served without one too.
	if anyReady && !anyMatched && len(s.chosen) == 0 {
		s.followWorkers()
	}
}

// keepLastOnUnknownNodes saves a twin that would have no endpoint left. When kubelets lose their API
// server, their Nodes turn Unknown and their pods unready, though they most likely still serve.
func (s *endpointSet) keepLastOnUnknownNodes(unready map[string]portSet) {
	for _, c := range s.chosen {
		if !c.vmi.Paused && !c.vmi.Deleting {
			return
		}
	}
	kept := map[string]bool{}
	for name, ports := range unready {
		node, vmi := s.Inventory.Node(name), s.VMIOf(name)
		if node == nil || node.Ready != corev1.ConditionUnknown || vmi == nil {
			continue
		}
		last := s.written[vmi.Key.Name]
		if last.UID == vmi.UID || s.hasTrafficFromAnotherManager(vmi, node) {
			s.add(candidate{vmi: vmi, node: node, nodeName: name, ports: ports, draining: last.Draining})
			kept[name] = true
		}
	}
	s.plan.Skips = slices.DeleteFunc(s.plan.Skips, func(skip Skip) bool {
		return kept[skip.Node] && skip.VM == ""
	})
}

// hasTrafficFromAnotherManager reports whether a slice that kvfleet takes over has the VM as a ready endpoint.
func (s *endpointSet) hasTrafficFromAnotherManager(vmi *model.VMI, node *model.Node) bool {
	at, _ := location.Locate(s.Tenant, vmi, s.family, node, location.Location{})
	return at.Exists() && s.isReadyElsewhere(at.Address)
}

// candidate is a VM that should be an endpoint, if it runs and has an address.
type candidate struct {
	vmi      *model.VMI
	node     *model.Node
	nodeName string
	ports    portSet
	draining bool
}

// addNode adds the VM of the candidate's Node, and reports whether there is one.
func (s *endpointSet) addNode(c candidate) (matched bool) {
	c.node, c.vmi = s.Inventory.Node(c.nodeName), s.VMIOf(c.nodeName)
	s.keepBoot(c.node)
	if c.vmi != nil {
		s.add(c)
		return true
	}
	// A worker's Node outlives its VMI by up to a minute. A VM that is there, but is not the tenant's, is a fault.
	exists := func(name string) bool { return s.Inventory.VMI(name) != nil }
	removed := s.wasServed(c.node) && !slices.ContainsFunc(c.node.VMNames(), exists)
	s.skip(Skip{Node: c.nodeName, Cause: desired.NoVM(c.nodeName), Expected: removed || s.everyNode})
	return false
}

func (s *endpointSet) add(c candidate) {
	name := c.vmi.Key.Name
	chosen := s.chosen[name] // several slices, or several Nodes, can name one VM
	if chosen == nil {
		chosen = s.locate(c)
	}
	if chosen == nil {
		return
	}
	s.chosen[name] = chosen
	chosen.Draining = chosen.Draining && c.draining
	if c.draining {
		chosen.drainingPorts = chosen.drainingPorts.union(c.ports)
	} else {
		chosen.readyPorts = chosen.readyPorts.union(c.ports)
	}
}

// locate returns nil for a VM that is skipped.
func (s *endpointSet) locate(c candidate) *choice {
	name, written := c.vmi.Key.Name, s.written[c.vmi.Key.Name]
	skip := Skip{Node: c.nodeName, VM: name}
	if !c.vmi.Running && !c.vmi.Unreadable {
		skip.Cause = desired.Causef(names.VMNotRunning, "VM %s is not running", name)
		skip.Expected = s.everyNode || s.wasServed(c.node)
		s.skip(skip)
		return nil
	}
	var last location.Location
	if written.UID == c.vmi.UID {
		last = location.Location{Host: written.Host, Address: written.Address}
	}
	at, why := location.Locate(s.Tenant, c.vmi, s.family, c.node, last)
	if !at.Exists() {
		skip.Cause = why
		skip.Expected = why.Reason == names.VMHasNoAddress && s.ranInAnotherVMI(c.node, c.vmi)
		s.skip(skip)
		return nil
	}
	return &choice{
		Endpoint: Endpoint{VM: name, UID: c.vmi.UID, Host: at.Host, Address: at.Address, Draining: c.draining},
		vmi:      c.vmi,
		node:     c.node,
		nodeName: c.nodeName,
		doubt:    why,
		isNew:    written.UID != c.vmi.UID,
	}
}

func (s *endpointSet) skip(skip Skip) { s.plan.Skips = append(s.plan.Skips, skip) }

func (s *endpointSet) note(c *choice, why desired.Cause) {
	s.plan.Notes = append(s.plan.Notes, Skip{Node: c.nodeName, VM: c.VM, Cause: why})
}

// result gives each chosen VM its ports and its holds.
func (s *endpointSet) result() FamilyPlan {
	chosen := slices.SortedFunc(maps.Values(s.chosen), func(a, b *choice) int { return cmp.Compare(a.VM, b.VM) })
	chosen = s.groupByPorts(chosen)
	s.applyHolds(chosen)
	s.checkNodePorts(chosen)
	s.plan.Endpoints = make([]Endpoint, len(chosen))
	for i, c := range chosen {
		s.plan.Endpoints[i] = c.Endpoint
		if c.doubt.Exists() {
			s.note(c, c.doubt)
		}
	}
	slices.SortFunc(s.plan.Skips, func(a, b Skip) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.VM, b.VM))
	})
	s.plan.Skips = slices.Compact(s.plan.Skips) // several slices can name one Node
	return s.plan
}
