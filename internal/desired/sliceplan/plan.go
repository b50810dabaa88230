// Package sliceplan decides which VMs a twin's EndpointSlices name, and which of them take traffic.
//
// It works in two steps. The first chooses the VMs (choose.go), and the second holds back those that are
// unlikely to answer (holds.go).
package sliceplan

import (
	"hash/maphash"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// Plan is what a twin's slices should hold. The zero plan changes nothing.
type Plan struct {
	Families []FamilyPlan
	// Editable are the written slices that hold the endpoints. Those of other families are deleted.
	Editable []*discoveryv1.EndpointSlice
	// Obsolete are written slices to delete once the endpoints are in place.
	Obsolete []*discoveryv1.EndpointSlice
	// Successors are another manager's slices that take the place of the obsolete ones.
	Successors []*discoveryv1.EndpointSlice
	// Returned are slices to give back to Kubernetes' own controller, with their endpoints in them.
	Returned []*discoveryv1.EndpointSlice
	// Probes are the health checks that the plan depends on.
	Probes []model.Probe
	// Recheck is how soon the plan changes by time alone, or zero if it does not.
	Recheck time.Duration
}

// FamilyPlan is the endpoints of one IP family.
type FamilyPlan struct {
	Family corev1.IPFamily
	// Endpoints are sorted by VM.
	Endpoints []Endpoint
	// PortGroups has each list of ports that an endpoint has. The first is also that of an empty slice.
	PortGroups [][]discoveryv1.EndpointPort
	// Skips say why a Node or VM is no endpoint.
	Skips []Skip
	// Notes say why an endpoint is held, lacks a port, or stays where it was last written.
	Notes []Skip
	// NodePortsClosed says that the guests answer, but not on their node ports.
	NodePortsClosed desired.Cause
	// PolicyNotApplied says that the endpoints are those of an earlier policy, since this one leaves none.
	PolicyNotApplied bool

	annotations annotations
	probes      []model.Probe
	recheck     time.Duration
}

// Compute plans the endpoints of the view's twin. Whenever the job passes between kvfleet, a
// selector and another controller, the old slices stay until the new ones exist.
func Compute(v desired.View) Plan {
	plan := planSlices(v)
	for _, family := range plan.Families {
		plan.Probes = append(plan.Probes, family.probes...)
		plan.Recheck = sooner(plan.Recheck, family.recheck)
	}
	return plan
}

func planSlices(v desired.View) Plan {
	if v.Twins && v.Twin != nil && v.Parks(v.Twin) {
		written := slicesByManager(v)
		// Another manager's slices go last, since it may keep putting them back.
		return Plan{Obsolete: slices.Concat(written.own, written.adoptable, written.leftBySelector(), written.foreign)}
	}
	if !v.Slices || !v.HasTwin() || v.Twin.DeletionTimestamp != nil {
		return Plan{}
	}
	written := slicesByManager(v)
	if v.Service == nil {
		return planWithoutService(v, written)
	}
	if v.Twins && v.Adopting() && v.NoVMs().Exists() {
		return follow(v, written.own)
	}

	backends := v.Backends()
	hasSelector := len(v.Twin.Spec.Selector) > 0
	switch {
	case hasSelector != (backends == policy.BySelector): // the twin is yet to be changed
		return follow(v, written.own)
	case backends == policy.BySelector:
		return yieldToSelector(v, written)
	case backends == policy.External && len(written.foreign) > 0:
		return Plan{Obsolete: slices.Concat(written.own, written.leftBySelector()), Successors: written.foreign}
	case backends == policy.External:
		return follow(v, written.own)
	}

	// A removed selector's slices are edited in place: some data planes lose the addresses of a slice that is
	// deleted, even if another slice has them too.
	plan := Plan{Editable: slices.Concat(written.own, written.selected, written.adoptable), Obsolete: written.mirrored}
	for _, family := range v.Twin.Spec.IPFamilies {
		if slices.Contains(v.Service.Balancer.Families, family) {
			plan.Families = append(plan.Families, planFamily(v, family, plan.Editable, (*endpointSet).followService))
		}
	}
	return plan
}

// planWithoutService is for a twin whose tenant is out of reach, or whose Service is gone.
func planWithoutService(v desired.View, written writtenSlices) Plan {
	endpoints := v.Policy.Endpoints
	selectorless := v.Twins && len(v.Twin.Spec.Selector) == 0 && !v.Adopting()
	external := endpoints.Local == policy.External || endpoints.Cluster == policy.External
	if selectorless && !external && len(written.own) == 0 {
		// kvfleet removed the selector, and lost the tenant before it took the slices over.
		return planWritten(v, written.selected, (*endpointSet).followWorkers)
	}
	plan := follow(v, written.own)
	plan.Successors = slices.Concat(written.selected, written.foreign)
	return plan
}

// follow keeps the VMs that kvfleet's own slices name.
func follow(v desired.View, own []*discoveryv1.EndpointSlice) Plan {
	return planWritten(v, own, (*endpointSet).followWritten)
}

// planWritten plans the families that the slices have.
func planWritten(v desired.View, written []*discoveryv1.EndpointSlice, choose func(*endpointSet)) Plan {
	plan := Plan{Editable: written}
	for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
		if len(ofFamily(written, family)) > 0 {
			plan.Families = append(plan.Families, planFamily(v, family, written, choose))
		}
	}
	return plan
}

var digestSeed = maphash.MakeSeed()

// Digest tells apart, within one process, plans that differ in more than the start of a warm-up.
func (p Plan) Digest() []byte {
	var digest maphash.Hash
	digest.SetSeed(digestSeed)
	for _, family := range p.Families {
		maphash.WriteComparable(&digest, family.annotations.digest())
		for _, endpoint := range family.Endpoints {
			maphash.WriteComparable(&digest, endpoint)
		}
		for _, port := range slices.Concat(family.PortGroups...) {
			maphash.WriteComparable(&digest, ptr.Deref(port.Port, 0))
			maphash.WriteComparable(&digest, ptr.Deref(port.Protocol, ""))
			maphash.WriteComparable(&digest, [...]string{ptr.Deref(port.Name, ""), ptr.Deref(port.AppProtocol, "")})
		}
	}
	return digest.Sum(nil)
}

// sooner returns the shorter of two delays, of which zero means never.
func sooner(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}
