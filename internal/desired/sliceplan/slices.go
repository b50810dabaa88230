// Package sliceplan decides which VMs a twin's EndpointSlices name, and which of them take traffic.
package sliceplan

import (
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// Plan is what a twin's slices should hold. The zero plan changes nothing.
type Plan struct {
	Families []FamilyPlan
	// Ports is nil when each slice is to keep the ports that it has.
	Ports []discoveryv1.EndpointPort
	// Editable are the written slices that hold the endpoints. Those of other families go.
	Editable []*discoveryv1.EndpointSlice
	// Obsolete are written slices to delete once the endpoints are in place.
	Obsolete []*discoveryv1.EndpointSlice
	// DropEndpointsObject asks to delete the Endpoints object that a selector left behind.
	DropEndpointsObject bool
	// Recheck is how soon the plan changes by time alone, or zero if it does not.
	Recheck time.Duration
}

// FamilyPlan is the endpoints of one IP family, sorted by VM.
type FamilyPlan struct {
	Family    corev1.IPFamily
	Endpoints []Endpoint
	// Skips say why a Node or VM is no endpoint.
	Skips []Skip
	// Notes say why an endpoint is held, drains with its VM, or stays where it was last written.
	Notes []Skip
	// PolicyNotApplied says that the endpoints are those of an earlier policy, since this one leaves none.
	PolicyNotApplied bool

	warming  map[string]time.Time
	settings string
}

var digestSeed = maphash.MakeSeed()

// Digest tells apart, within one process, plans that differ in their endpoints, ports or settings.
func (p Plan) Digest() []byte {
	var digest maphash.Hash
	digest.SetSeed(digestSeed)
	for _, family := range p.Families {
		maphash.WriteComparable(&digest, family.settings)
		for _, endpoint := range family.Endpoints {
			maphash.WriteComparable(&digest, endpoint)
		}
	}
	for _, port := range p.Ports {
		maphash.WriteComparable(&digest, *port.Port)
		maphash.WriteComparable(&digest, [...]string{*port.Name, string(*port.Protocol), ptr.Deref(port.AppProtocol, "")})
	}
	return digest.Sum(nil)
}

// Annotate sets kvfleet's annotations on a slice of the family, which must have its endpoints.
func (p FamilyPlan) Annotate(slice *discoveryv1.EndpointSlice) {
	annotations := map[string]string{}
	maps.Copy(annotations, slice.Annotations)
	desired.SetOrDelete(annotations, names.WarmingAnnotation, p.warmingAmong(slice.Endpoints))
	desired.SetOrDelete(annotations, names.VMsAnnotation, p.settings)
	if !maps.Equal(annotations, slice.Annotations) {
		slice.Annotations = annotations
	}
}

// Compute plans the endpoints of the view's twin. Whenever the job passes between kvfleet, a
// selector and another controller, the old slices stay until the new ones exist.
func Compute(v desired.View) Plan {
	plan := planSlices(v)
	plan.Recheck = nextWarm(v, plan.Families)
	return plan
}

func planSlices(v desired.View) Plan {
	if v.Twins && v.Twin != nil && v.Parks(v.Twin) {
		written := sortSlices(v) // another manager's go last, since it may keep putting them back
		return Plan{Obsolete: slices.Concat(written.own, written.adoptable, written.selected, written.foreign), DropEndpointsObject: true}
	}
	if !v.Slices || !v.HasTwin() || v.Twin.DeletionTimestamp != nil {
		return Plan{}
	}
	written := sortSlices(v)
	if v.Service == nil || v.Twins && v.Adopting() && v.NoVMs().Exists() {
		return follow(v, written.own)
	}
	ours := slices.Concat(written.own, written.adoptable)
	backends, hasSelector := v.Backends(), len(v.Twin.Spec.Selector) > 0
	switch {
	case hasSelector != (backends == policy.BySelector): // the twin is yet to be changed
		return follow(v, written.own)
	case backends == policy.BySelector && len(written.own) > 0 && !v.HasMachine(v.Twin.Spec.Selector):
		plan := follow(v, written.own)
		for i, family := range plan.Families {
			plan.Families[i].PolicyNotApplied = len(family.Endpoints) > 0
		}
		return plan
	case backends == policy.BySelector && slices.ContainsFunc(written.selected, managedBy(names.SelectorManager)):
		return Plan{Obsolete: ours}
	case backends == policy.External && len(written.foreign) > 0:
		return Plan{Obsolete: slices.Concat(written.own, written.selected), DropEndpointsObject: true}
	case backends == policy.BySelector, backends == policy.External:
		return follow(v, written.own)
	}
	plan := Plan{Ports: slicePorts(v), Editable: ours, Obsolete: written.selected, DropEndpointsObject: true}
	for _, family := range v.Twin.Spec.IPFamilies {
		if slices.Contains(v.Service.Balancer.Families, family) {
			plan.Families = append(plan.Families, planFamily(v, family, ours, (*endpointSet).followPods))
		}
	}
	return plan
}

func follow(v desired.View, own []*discoveryv1.EndpointSlice) Plan {
	plan := Plan{Editable: own}
	for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
		if slices.ContainsFunc(own, func(s *discoveryv1.EndpointSlice) bool { return corev1.IPFamily(s.AddressType) == family }) {
			plan.Families = append(plan.Families, planFamily(v, family, own, (*endpointSet).followWritten))
		}
	}
	return plan
}

// writtenSlices are a twin's slices by who they belong to.
type writtenSlices struct {
	own []*discoveryv1.EndpointSlice
	// adoptable are cloud-provider-kubevirt's, and kvfleet's own with edited labels.
	adoptable []*discoveryv1.EndpointSlice
	// selected come from a selector, or mirror the Endpoints object that one left.
	selected []*discoveryv1.EndpointSlice
	foreign  []*discoveryv1.EndpointSlice
}

func sortSlices(v desired.View) (written writtenSlices) {
	for _, slice := range v.Written {
		manager, marked := slice.Labels[discoveryv1.LabelManagedBy], slice.Labels[names.InstanceLabel] == v.Instance
		namedByUs := strings.HasPrefix(slice.Name, v.Twin.Name+"-ipv")
		switch {
		case v.Manages(slice):
			written.own = append(written.own, slice)
		// Kubernetes copies a Service's labels to its Endpoints object, and from there to the mirror.
		case manager == names.SelectorManager, manager == names.MirrorManager && slice.Labels[names.ServiceNameLabel] != "":
			written.selected = append(written.selected, slice)
		case manager == names.KCCMSliceManager, manager == names.SliceManager, namedByUs && (marked || manager == ""):
			written.adoptable = append(written.adoptable, slice)
		default:
			written.foreign = append(written.foreign, slice)
		}
	}
	return written
}

func managedBy(manager string) func(*discoveryv1.EndpointSlice) bool {
	return func(slice *discoveryv1.EndpointSlice) bool {
		return slice.Labels[discoveryv1.LabelManagedBy] == manager
	}
}

// slicePorts has the twin's ports, each with the node port that the Service has now, so that traffic
// follows a new node port even while a write to the twin fails.
func slicePorts(v desired.View) []discoveryv1.EndpointPort {
	ports := make([]discoveryv1.EndpointPort, len(v.Twin.Spec.Ports))
	for i, p := range v.Twin.Spec.Ports {
		for _, wanted := range v.Service.Balancer.Ports {
			if wanted.Name == p.Name && wanted.Port == p.Port && wanted.Protocol == p.Protocol && wanted.NodePort != 0 {
				p.TargetPort.IntVal = wanted.NodePort
			}
		}
		ports[i] = discoveryv1.EndpointPort{Name: &p.Name, Protocol: &p.Protocol, Port: &p.TargetPort.IntVal, AppProtocol: p.AppProtocol}
	}
	return ports
}
