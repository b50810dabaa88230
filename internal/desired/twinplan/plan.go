// Package twinplan decides what a twin should be: while it serves a Service, while it is parked, and when
// another Service inherits it. It has three entry points:
//
//   - Compute plans the twin of a Service.
//   - End and Offboard park or release a twin whose Service or tenant is gone.
//   - Sweep releases the parked twins that have expired.
package twinplan

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Plan is what the twin of one Service should be.
type Plan struct {
	// Twin is the whole object, including what others have put on it. It is nil if nothing may be written.
	Twin *corev1.Service
	// Inherits is the existing twin that the Service takes over. Twin is then an update of that object.
	Inherits *corev1.Service
	// EndFirst are the twins to park or release before Twin is written. Compute a new plan after that.
	EndFirst []Ending
	// Refusal is why the Service gets no twin, or not the twin that it asks for.
	Refusal desired.Cause
	// Notes are differences from what the Service asks for, which are reported and not corrected.
	Notes []desired.Cause
	// Withheld are the sorted keys of the annotations that policy does not pass on.
	Withheld []string
	// Recheck is how soon the plan changes by time alone, or zero if it does not.
	Recheck time.Duration
}

// Compute plans the twin of the view's Service. An existing twin is edited and never recreated, so that it
// keeps its UID and its address.
func Compute(v desired.View) Plan {
	if !v.Twins || v.Service == nil || TrimmedForOtherRules(v.Service.Balancer, &v.Policy.Services) {
		return Plan{}
	}
	if v.Twin != nil && v.Keeps(v.Twin) && v.ClassChanged(v.Twin, v.Service) {
		return endOwnTwin(v, "its Service has changed its class")
	}
	if refusal := wouldBeOpenToAll(v); refusal.Exists() {
		return Plan{Refusal: refusal}
	}
	v = ignoreParkedName(v)

	var plan Plan
	switch inherited, whyNot := chooseInheritance(v); {
	case inherited == nil:
		plan = planOwnTwin(v, whyNot)
	case v.Twin == nil:
		plan = planInheritance(v, inherited)
	default:
		return endOwnTwin(v, "its Service requests a parked address")
	}
	if plan.Twin != nil {
		current := cmp.Or(plan.Inherits, v.Twin)
		plan.EndFirst = slices.Concat(plan.EndFirst,
			releasePortHolders(v.Tenant, plan.Twin), releaseFormerSharers(v.Tenant, current, plan.Twin))
	}
	return plan
}

// endOwnTwin parks or releases the Service's twin, so that the next plan gives the Service another one.
func endOwnTwin(v desired.View, why string) Plan {
	if v.Twin.DeletionTimestamp != nil {
		return Plan{}
	}
	ending := End(v.Tenant, v.Twin, v.Service, v.Now)
	ending.Why = why
	return Plan{EndFirst: []Ending{ending}}
}

// ignoreParkedName handles a Service whose first and second twin names are both held by parked twins. That
// is no conflict if the Service can inherit a twin, since it then needs no free name.
func ignoreParkedName(v desired.View) desired.View {
	if v.Twin == nil || !v.Parks(v.Twin) {
		return v
	}
	withoutTwin := v
	withoutTwin.Twin = nil
	if inherited, _ := chooseInheritance(withoutTwin); inherited != nil {
		return withoutTwin
	}
	return v
}

// planOwnTwin edits the Service's twin, or makes a new one. notReturned says why the Service did not
// inherit an address that was kept for it, and is empty if none was.
func planOwnTwin(v desired.View, notReturned string) Plan {
	if refusal := checkServable(v); refusal.Exists() {
		return Plan{Refusal: refusal}
	}
	if v.Twin != nil && v.Twin.DeletionTimestamp != nil {
		return Plan{}
	}
	plan := buildTwin(v)
	if v.Twin != nil {
		plan.limitGrowth(v)
		plan.displaceParkedTwin(v)
		return plan
	}
	if !plan.Refusal.Exists() {
		plan.admitNewTwin(v)
	}
	if plan.Refusal.Exists() {
		return Plan{Refusal: plan.Refusal}
	}
	desired.SetOrDelete(plan.Twin.Annotations, names.NotReturnedAnnotation, notReturned)
	if retentionApplies(v) {
		plan.Twin.Annotations[names.BoundAtAnnotation] = formatTime(v.Now)
	}
	return plan
}

// buildTwin applies the Service and the policy to a copy of the view's twin, or to an empty one.
func buildTwin(v desired.View) Plan {
	plan := Plan{Twin: v.Twin.DeepCopy()}
	if v.Twin == nil {
		plan.Twin = newTwin(v.Tenant, v.TwinName(v.Service))
	}
	initMetadata(plan.Twin)
	if v.ClassRemoved() {
		// The settings for Services without a class could make an internal load balancer public.
		plan.Twin.Spec.Type = corev1.ServiceTypeLoadBalancer
		plan.note(names.PolicyNotApplied, "the class %q is no longer offered, so the load balancer keeps the "+
			"annotations and the address that it has", v.Service.Balancer.Class)
	} else {
		plan.setMetadata(v)
		plan.setAddressRequest(v)
		plan.setSharingKey(v)
		plan.setClass(v)
	}
	plan.setRetention(v)
	setClusterLabel(v.Tenant, plan.Twin)
	plan.setPorts(v)
	plan.setFamilies(v.Service.Balancer)
	plan.setTraffic(v)
	plan.noteDataPlaneLimits(v)
	return plan
}

func newTwin(t desired.Tenant, name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: t.Policy.VMs.Namespace, Name: name}}
}

func (p *Plan) note(reason names.Reason, format string, args ...any) {
	p.Notes = append(p.Notes, desired.Causef(reason, format, args...))
}

// Conflict is the refusal of a Service whose twin's name is taken. It does not say by whom.
func Conflict(service *model.Service) desired.Cause {
	return desired.Causef(names.NameConflict, "the infra name %s, which follows from the Service's UID, "+
		"belongs to something else; recreate the Service", service.Twin)
}

// checkServable returns why the Service can have no twin at all, if there is a reason.
func checkServable(v desired.View) desired.Cause {
	if v.Twin == nil || v.Adopting() {
		if foreign := cmp.Or(v.ServedElsewhere(), v.NoVMs()); foreign.Exists() {
			return foreign
		}
	}
	if invalid := validateService(v.Service); invalid.Exists() {
		return invalid
	}
	if v.Twin != nil && !v.HasTwin() {
		return Conflict(v.Service)
	}
	if !v.Service.HasNodePorts() {
		return desired.Causef(names.NoNodePorts, "the load balancer reaches the cluster through node ports, "+
			"and the Service has none; set allocateLoadBalancerNodePorts to true")
	}
	return desired.Cause{}
}

// validateService refuses what an honest API server would not have stored.
func validateService(service *model.Service) desired.Cause {
	isLabel := func(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }
	switch {
	case service.Twin == "":
		return desired.Causef(names.InvalidService, "the Service's UID is not one that an API server would assign")
	case !isLabel(service.Key.Name) || !isLabel(service.Key.Namespace):
		return desired.Causef(names.InvalidService, "the Service's name and namespace must be DNS labels")
	case len(service.Balancer.Families) == 0:
		return desired.Causef(names.InvalidService, "the Service has no IP family")
	}
	return desired.Cause{}
}
