package sliceplan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/location"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// Endpoint is one VM behind a twin.
type Endpoint struct {
	VM      string
	UID     types.UID
	Host    string
	Address netip.Addr
	// Draining is set when the VM holds only terminating pods, or is being deleted.
	Draining bool
	// Held is set while the VM gets no traffic although its pods could take it: it is paused,
	// migrating or warming up. The entry stays, so that the hold can end while the tenant is down.
	Held bool
}

// Ready reports whether the endpoint takes new connections.
func (e Endpoint) Ready() bool { return !e.Draining && !e.Held }

// Skip says why a Node, or the VM under it, is no endpoint or not an ordinary one.
type Skip struct {
	Node string `json:"node,omitempty"`
	VM   string `json:"vm,omitempty"`
	desired.Cause
}

// Routine reports whether the skip is only the tenant's or the operator's own wish, which nobody
// needs to be told of.
func (s Skip) Routine() bool {
	switch s.Reason {
	case names.PodsNotReady, names.NodeNotReady, names.NodeExcluded, names.VMDeleting, names.VMMigrating, names.VMWarmingUp:
		return true
	default:
		return false
	}
}

// ReadEndpoint reads an entry of an infra slice. The VM is empty if kvfleet did not write the entry.
func ReadEndpoint(e *discoveryv1.Endpoint) Endpoint {
	health := model.HealthOf(e.Conditions)
	read := Endpoint{
		Host:     ptr.Deref(e.NodeName, ""),
		Draining: health != model.Ready && ptr.Deref(e.Conditions.Terminating, false),
		Held:     health == model.Unready,
	}
	if len(e.Addresses) > 0 {
		read.Address, _ = netip.ParseAddr(e.Addresses[0]) // the API server has validated it
	}
	if e.TargetRef != nil {
		read.VM, read.UID = e.TargetRef.Name, e.TargetRef.UID
	}
	return read
}

// endpointSet gathers the endpoints of one family, and the reasons for those left out.
type endpointSet struct {
	desired.View
	family  corev1.IPFamily
	written map[string]Endpoint
	chosen  map[string]choice
	// warming holds, by VM, when a warm-up began that the slices record.
	warming      map[string]time.Time
	warmUpWaived bool
	// settings are those that the written endpoints were chosen under, as stored.
	settings string
	skips    []Skip
}

// choice is an endpoint before any hold, with what it was chosen from.
type choice struct {
	Endpoint
	node string
	vmi  *model.VMI
	// doubt says why the endpoint stays where it was, if it does.
	doubt desired.Cause
	// firstPod says that the VM has just gained its first pod.
	firstPod bool
}

func newEndpointSet(v desired.View, family corev1.IPFamily, written []*discoveryv1.EndpointSlice) *endpointSet {
	size := 1
	for _, slice := range written {
		size += len(slice.Endpoints)
	}
	set := &endpointSet{View: v, family: family, written: make(map[string]Endpoint, size), chosen: make(map[string]choice, size)}
	for _, slice := range written {
		if corev1.IPFamily(slice.AddressType) != family {
			continue
		}
		set.readWarming(slice)
		if len(set.written) == 0 {
			set.settings = slice.Annotations[names.VMsAnnotation]
		}
		for i := range slice.Endpoints {
			if e := ReadEndpoint(&slice.Endpoints[i]); e.VM != "" {
				set.written[e.VM] = e
			}
		}
	}
	return set
}

// followWritten keeps the VMs last written and only follows their moves and deletions, so that not
// knowing where the pods are cuts no traffic.
func (s *endpointSet) followWritten() {
	for _, e := range s.written {
		if vmi := s.OwnVMI(e.VM); vmi != nil && vmi.UID == e.UID {
			s.add("", vmi, e.Draining)
		}
	}
}

// followPods chooses each running VM that holds a ready or draining pod.
func (s *endpointSet) followPods() {
	var placements []model.Placement
	for _, pods := range s.Pods {
		if pods.Family == s.family {
			placements = append(placements, pods.Placements...)
		}
	}
	placements = model.Fittest(placements)
	if s.Backends() == policy.ByNodes || OnlyPlaceholders(placements) {
		s.followNodes()
		return
	}
	var silent []string
	for _, p := range placements {
		switch {
		case p.Health == model.Unready:
			s.skip(p.Node, "", desired.Causef(names.PodsNotReady, "no pod on Node %s is ready", p.Node))
			silent = append(silent, p.Node)
		case p.Node == "":
			s.skip("", "", desired.Causef(names.PodWithoutNode, "an endpoint names no Node"))
		default:
			s.addNode(p.Node, p.Health == model.Draining)
		}
	}
	s.keepLastIfSilent(silent)
	for name, c := range s.chosen {
		if s.written[name].UID != c.UID {
			c.firstPod = true
			s.chosen[name] = c
		}
	}
}

// OnlyPlaceholders reports whether there are ready endpoints and none of them names a Node. Cilium's
// Gateway and Ingress write such an endpoint for a Service that every Node answers.
func OnlyPlaceholders(placements []model.Placement) bool {
	found := false
	for _, p := range placements {
		if p.Health == model.Ready {
			if p.Node != "" {
				return false
			}
			found = true
		}
	}
	return found
}

// followNodes chooses the VM of each ready Node.
func (s *endpointSet) followNodes() {
	var silent []string
	for _, node := range s.Inventory.Nodes() {
		switch {
		case node.Excluded:
			s.skip(node.Name, "", desired.Causef(names.NodeExcluded, "Node %s is excluded from load balancers", node.Name))
		case node.Ready != corev1.ConditionTrue:
			s.skip(node.Name, "", desired.Causef(names.NodeNotReady, "Node %s is not ready", node.Name))
			silent = append(silent, node.Name)
		default:
			s.addNode(node.Name, false)
		}
	}
	s.keepLastIfSilent(silent)
}

// keepLastIfSilent saves a twin that would have no endpoint left. When kubelets lose their API
// server, their Nodes turn Unknown and their pods unready, though they most likely still serve.
func (s *endpointSet) keepLastIfSilent(nodes []string) {
	for _, c := range s.chosen {
		if !c.vmi.Paused {
			return
		}
	}
	kept := map[string]bool{}
	for _, name := range nodes {
		node, vmi := s.Inventory.Node(name), s.VMIOf(name)
		if node == nil || node.Ready != corev1.ConditionUnknown || vmi == nil {
			continue
		}
		if last := s.written[vmi.Key.Name]; last.UID == vmi.UID {
			s.add(name, vmi, last.Draining)
			kept[name] = true
		}
	}
	s.skips = slices.DeleteFunc(s.skips, func(skip Skip) bool { return skip.Routine() && kept[skip.Node] })
}

func (s *endpointSet) addNode(node string, draining bool) {
	if vmi := s.VMIOf(node); vmi != nil {
		s.add(node, vmi, draining)
	} else {
		s.skip(node, "", desired.NoVM(node))
	}
}

func (s *endpointSet) add(node string, vmi *model.VMI, draining bool) {
	name := vmi.Key.Name
	if other, twice := s.chosen[name]; twice { // two Nodes in one VM
		other.Draining = other.Draining && (draining || vmi.Deleting)
		s.chosen[name] = other
		return
	}
	if !vmi.Running && !vmi.Unreadable {
		s.skip(node, name, desired.Causef(names.VMNotRunning, "VM %s is not running", name))
		return
	}
	var last location.Location
	if e := s.written[name]; e.UID == vmi.UID {
		last = location.Location{Host: e.Host, Address: e.Address}
	}
	at, why := location.Locate(s.Tenant, vmi, s.family, s.Inventory.Node(node), last)
	if !at.Exists() {
		s.skip(node, name, why)
		return
	}
	endpoint := Endpoint{VM: name, UID: vmi.UID, Host: at.Host, Address: at.Address, Draining: draining || vmi.Deleting}
	s.chosen[name] = choice{Endpoint: endpoint, node: node, vmi: vmi, doubt: why}
}

func (s *endpointSet) skip(node, vm string, why desired.Cause) {
	s.skips = append(s.skips, Skip{Node: node, VM: vm, Cause: why})
}

func (s *endpointSet) result() FamilyPlan {
	slices.SortFunc(s.skips, func(a, b Skip) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.VM, b.VM)) })
	plan := FamilyPlan{Family: s.family, Endpoints: make([]Endpoint, 0, len(s.chosen)), Skips: s.skips}
	waived := s.waiveHolds()
	for _, name := range slices.Sorted(maps.Keys(s.chosen)) {
		c := s.chosen[name]
		note := func(why desired.Cause) { plan.Notes = append(plan.Notes, Skip{Node: c.node, VM: name, Cause: why}) }
		if c.doubt.Exists() {
			note(c.doubt)
		}
		if c.vmi.Deleting {
			note(desired.Causef(names.VMDeleting, "VM %s is being deleted", name))
		}
		if h := s.holdOf(c); h > waived {
			c.Held = true
			if !c.vmi.Unreadable { // or the hold is only the one last written
				note(h.finding(name))
			}
			if since, warming := s.warmingSince(c); warming {
				plan.warm(name, since)
			}
		}
		plan.Endpoints = append(plan.Endpoints, c.Endpoint)
	}
	return plan
}
