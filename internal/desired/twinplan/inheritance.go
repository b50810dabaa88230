package twinplan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// match is a Service and a twin that it might inherit.
type match struct {
	service *model.Service
	twin    *corev1.Service
	// claims has a bit for each kind of claim by which the two match.
	claims model.ClaimKind
}

func newMatch(service *model.Service, twin *corev1.Service) match {
	m, twinClaims := match{service: service, twin: twin}, model.TwinClaims(twin)
	for _, claim := range service.Claims() {
		if slices.Contains(twinClaims, claim) && !model.Borrowed(twin, claim) {
			m.claims |= claim.Kind
		}
	}
	return m
}

func (m match) byAddress() bool { return m.claims&model.ByAddress != 0 }

// compareMatches puts the better match first. All Services choose by this one order, so the result does not
// depend on which of them is reconciled first.
//
// Of two twins for one name, the one that was bound last has the address that clients know. The other comes
// from an earlier Service, whose twin was created, or given its address, only after that Service had gone.
func compareMatches(a, b match) int {
	boundAt := func(m match) string { return names.Stored(m.twin, names.BoundAtAnnotation) }
	return cmp.Or(
		cmp.Compare(b.claims, a.claims),
		desired.TrueFirst(names.FirstName(a.twin) == a.service.Twin, names.FirstName(b.twin) == b.service.Twin),
		desired.TrueFirst(names.IsReserved(a.twin), names.IsReserved(b.twin)),
		cmp.Compare(boundAt(b), boundAt(a)),
		desired.TrueFirst(desired.Inherited(a.twin), desired.Inherited(b.twin)),
		desired.OlderFirst(a.twin, b.twin),
		cmp.Compare(a.service.Key.Namespace, b.service.Key.Namespace),
		cmp.Compare(a.service.Key.Name, b.service.Key.Name),
	)
}

// chooseInheritance returns the twin that the view's Service inherits. If there is none although an address was
// kept for the Service, whyNot tells the tenant why.
func chooseInheritance(v desired.View) (twin *corev1.Service, whyNot string) {
	if v.Twin != nil && !requestsParkedAddress(v.Tenant, v.Service) {
		return nil, ""
	}
	for _, m := range matchesOf(v.Tenant, v.Service) {
		why := whyUnsuitable(v.Tenant, m.service, m.twin)
		switch {
		case why != "":
		case !wouldInherit(v.Tenant, m) || v.NoVMs().Exists():
			continue
		case hasBetterRival(v.Tenant, m):
			why = "another Service has a better claim to it"
		default:
			return m.twin, ""
		}
		whyNot = cmp.Or(whyNot, notReturned(m.twin, why))
	}
	return nil, whyNot
}

func notReturned(twin *corev1.Service, why string) string {
	return "the kept address " + KeptAddresses(twin) + " was not returned, since " + why
}

func requestsParkedAddress(t desired.Tenant, service *model.Service) bool {
	return slices.ContainsFunc(service.StatedClaims(), func(claim model.Claim) bool {
		return claim.Kind == model.ByAddress && slices.ContainsFunc(t.Inventory.TwinsWith(claim), t.Parks)
	})
}

// matchesOf returns the vacant twins that the Service claims, best first, whether they suit it or not.
func matchesOf(t desired.Tenant, service *model.Service) (matches []match) {
	seen := map[string]bool{}
	for _, claim := range service.Claims() {
		for _, twin := range t.Inventory.TwinsWith(claim) {
			if seen[twin.Name] || model.Borrowed(twin, claim) {
				continue
			}
			seen[twin.Name] = true
			if isVacant(t, twin) {
				matches = append(matches, newMatch(service, twin))
			}
		}
	}
	slices.SortFunc(matches, compareMatches)
	return matches
}

// isVacant reports whether the twin has no Service and may be inherited. It is then parked, or it is in the grace
// period after which it would be parked.
func isVacant(t desired.Tenant, twin *corev1.Service) bool {
	if twin.DeletionTimestamp != nil {
		return false
	}
	if names.IsParked(twin) {
		return t.Parks(twin)
	}
	retained := retentionIsOn(rulesFor(t, twin)) && worthKeeping(twin)
	wouldBeParked := retained || names.IsReserved(twin)
	if !t.Keeps(twin) || !wouldBeParked {
		return false
	}
	origin, _ := names.OriginOf(twin)
	serves := func(service *model.Service) bool { return t.Serves(twin, service) }
	return !slices.ContainsFunc(t.Inventory.ServicesWith(model.NameClaim(origin.Service)), serves) && !t.Redundant(twin)
}

// ServicesClaiming returns the LoadBalancer Services that claim the twin. A Service may be listed twice.
func ServicesClaiming(t desired.Tenant, twin *corev1.Service) (services []*model.Service) {
	for _, claim := range model.TwinClaims(twin) {
		services = append(services, t.Inventory.ServicesWith(claim)...)
	}
	return slices.DeleteFunc(services, func(service *model.Service) bool { return service.Balancer == nil })
}

// Claimed reports whether a Service would inherit the twin. Such a twin neither expires nor gives way.
func Claimed(t desired.Tenant, twin *corev1.Service) bool {
	return slices.ContainsFunc(ServicesClaiming(t, twin), func(service *model.Service) bool {
		return wouldInherit(t, newMatch(service, twin))
	})
}

// wouldInherit reports whether the match's Service would inherit its twin if no other Service claimed it.
func wouldInherit(t desired.Tenant, m match) bool {
	service := m.service
	servable := t.WantsTwin(service) && !validateService(service).Exists() && service.HasNodePorts()
	if m.claims == 0 || !servable || whyUnsuitable(t, service, m.twin) != "" {
		return false
	}
	if own := t.TwinOf(service); own != nil {
		return canMoveTo(t, service, m.twin) && asksToMove(t, own, m)
	}
	if holder := t.Inventory.Twin(t.TwinName(service)); holder != nil && !t.Parks(holder) {
		return false // the Service has a name conflict
	}
	// An address without kvfleet's conditions is another load balancer's, unless it is the twin's own: a restore
	// can bring back the address without the conditions.
	shown := service.Balancer.Ingress
	return len(shown) == 0 || len(service.Conditions) > 0 ||
		slices.EqualFunc(shown, m.twin.Status.LoadBalancer.Ingress, desired.SameIngress)
}

// canMoveTo reports whether the twin is a parked one that could replace the Service's own. It cannot if policy no
// longer offers the Service's class, since the Service would then lose its own twin and get none.
func canMoveTo(t desired.Tenant, service *model.Service, twin *corev1.Service) bool {
	return t.Parks(twin) && hasAddress(twin) && t.Offers(service.Balancer.Class) && hasSameClass(t, service, twin)
}

// asksToMove reports whether a Service that has the twin own requests the address of the match's twin. As with
// any other address, only the tenant's own edit moves a twin that has one.
func asksToMove(t desired.Tenant, own *corev1.Service, m match) bool {
	if !m.byAddress() || newMatch(m.service, own).byAddress() {
		return false
	}
	if !t.Keeps(own) || names.IsReserved(own) || own.DeletionTimestamp != nil {
		return false
	}
	v := desired.View{Tenant: t, Service: m.service, Twin: own}
	return !hasAddress(own) || addressRequest(v).isEdit(v)
}

// hasBetterRival reports whether the match's twin is the first choice of a Service with a better claim to it.
func hasBetterRival(t desired.Tenant, m match) bool {
	return slices.ContainsFunc(ServicesClaiming(t, m.twin), func(rival *model.Service) bool {
		rivalMatch := newMatch(rival, m.twin)
		if compareMatches(rivalMatch, m) >= 0 || !wouldInherit(t, rivalMatch) {
			return false
		}
		choices := matchesOf(t, rival)
		first := slices.IndexFunc(choices, func(choice match) bool { return wouldInherit(t, choice) })
		return first >= 0 && choices[first].twin.Name == m.twin.Name
	})
}

// planInheritance plans the one write that gives an existing twin to the view's Service. The twin keeps its name,
// its address and its pool, and takes everything else from the Service.
func planInheritance(v desired.View, inherited *corev1.Service) Plan {
	earlier, _ := names.OriginOf(inherited)
	v.Twin = inherited.DeepCopy()
	v.Twin.Labels[names.ClusterLabel] = v.ID.Name
	v.Twin.Labels[names.ServiceNamespaceLabel] = v.Service.Key.Namespace
	v.Twin.Labels[names.ServiceNameLabel] = v.Service.Key.Name
	if !v.Adopting() {
		unpark(v, earlier)
	}
	v.HasSelectorPeers = hasSelectorPeers(v.Tenant, inherited)

	plan := buildTwin(v)
	plan.Inherits = inherited
	plan.limitGrowth(v)
	annotations := plan.Twin.Annotations
	annotations[names.InheritedAnnotation] = earlier.Service.String()
	annotations[names.BoundAtAnnotation] = formatTime(v.Now)
	switch {
	case !names.IsParked(inherited):
		storeKeptAddress(plan.Twin)
	case lostKeptAddress(inherited): // only a reservation is inherited in that state
		annotations[names.NotReturnedAnnotation] = notReturned(inherited, "the allocator has taken it back")
	}
	return plan
}

// unpark edits the view's twin, which has the mark, to look as if it had always belonged to the view's Service.
func unpark(v desired.View, earlier names.Origin) {
	annotations := v.Twin.Annotations
	delete(v.Twin.Labels, names.ParkedLabel)
	for _, key := range append([]string{names.ParkedAtAnnotation, names.NotReturnedAnnotation}, expiryAnnotations...) {
		delete(annotations, key)
	}
	annotations[names.InheritedAnnotation] = earlier.Service.String()
	bind(v.Twin, v.Service)
	// The twin is already in the requested pool. To treat that request as an edit would remove a loadBalancerIP
	// that the allocator wrote.
	if r := addressRequest(v); !hasAny(r.values, addressKeys) && !names.IsReserved(v.Twin) {
		r.record(annotations, true)
	}
}

func hasSelectorPeers(t desired.Tenant, twin *corev1.Service) bool {
	return len(twin.Spec.Selector) > 0 && slices.ContainsFunc(sharersOf(t, twin), func(other *corev1.Service) bool {
		return !names.IsParked(other) && model.ShareLocally(twin, other)
	})
}
