package twinplan

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

const otherPool = "it is from another pool"

// whyUnsuitable says how an existing twin differs from the one that the Service would get anew, or returns "".
// Only a twin that does not differ may be inherited: an internal Service must never get a public address.
func whyUnsuitable(t desired.Tenant, service *model.Service, twin *corev1.Service) string {
	switch {
	case names.IsParked(twin) && !names.IsReserved(twin) && lostKeptAddress(twin):
		return "the allocator has taken it back"
	case !hasSameClass(t, service, twin):
		return "it is of another class"
	case !hasSameFamily(service.Balancer, twin):
		return "it has another primary IP family"
	}
	return whyMisplaced(desired.View{Tenant: t, Service: service, Twin: twin})
}

// hasSameClass reports whether the twin has the Service's class, both in the tenant and in the infra cluster.
func hasSameClass(t desired.Tenant, service *model.Service, twin *corev1.Service) bool {
	class := service.Balancer.Class
	rules, _ := t.Policy.Services.ForClass(class)
	return t.SameClass(names.Stored(twin, names.ClassAnnotation), class) &&
		ptr.Deref(twin.Spec.LoadBalancerClass, "") == rules.InfraClass
}

func hasSameFamily(b *model.Balancer, twin *corev1.Service) bool {
	families := twin.Spec.IPFamilies
	if len(b.Families) == 0 || len(families) == 0 || families[0] == b.Families[0] {
		return true
	}
	// A twin that prefers two families and has one shows that the infra cluster has only that one. A new twin
	// that prefers two would get the same.
	twinPrefersBoth := ptr.Deref(twin.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyPreferDualStack
	servicePrefersBoth := len(b.Families) > 1 && !b.RequireDualStack
	return twinPrefersBoth && servicePrefersBoth && len(families) == 1
}

// whyMisplaced compares the address and pool of the view's twin with those that its Service asks for.
func whyMisplaced(v desired.View) string {
	twin, r := v.Twin, addressRequest(v)
	want := r.withDefaults(v.Rules().Annotations)
	wantsAddress, wantsPool := hasAny(want, addressKeys), hasAny(want, poolKeys)

	accepted, _, _ := strings.Cut(names.Stored(twin, names.AddressRequest), ",")
	wasRequested := accepted != ""
	hasPool := hasAny(twin.Annotations, poolKeys)
	// A loadBalancerIP that no Service asked for is the allocator's own choice.
	requestedInSpec := twin.Spec.LoadBalancerIP != "" && (wasRequested || v.Adopting())
	hasRequestedAddress := requestedInSpec || hasAny(twin.Annotations, addressKeys)
	hasChosenPool := hasPool && wasRequested

	switch {
	case wantsAddress && !holdsAll(twin, want):
		return "the requested address is another"
	case r.refusal.Exists():
		return otherPool
	case names.IsReserved(twin) && len(r.values) == 0 && !hasChosenPool:
		return "" // the operator reserved this address for the name, whatever the default pool is by now
	case wantsPool && !isPlacedAs(twin, model.Pick(want, poolKeys)):
		return otherPool
	case wantsAddress:
		return ""
	case hasPool && !wantsPool:
		return otherPool
	case len(labelsNeededByPool(v.Tenant, twin, labelsAfterInheritance(v))) > 0:
		return otherPool
	case hasRequestedAddress && !hasPool && !wantsPool:
		return "it was requested, and this Service requests none"
	}
	return ""
}

func labelsAfterInheritance(v desired.View) map[string]string {
	labels := withForcedLabels(v.Twin, v.Rules().Labels)
	labels[names.ServiceNamespaceLabel], labels[names.ServiceNameLabel] = v.Service.Key.Namespace, v.Service.Key.Name
	return labels
}
