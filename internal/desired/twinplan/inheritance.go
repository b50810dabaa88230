package twinplan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// match is a Service, and a twin without one that answers to one of its claims.
type match struct {
	service *model.Service
	twin    *corev1.Service
	claims  model.ClaimKind
}

func newMatch(service *model.Service, twin *corev1.Service) match {
	m, answered := match{service: service, twin: twin}, model.TwinClaims(twin)
	for _, claim := range service.Claims() {
		if slices.Contains(answered, claim) && !model.Borrowed(twin, claim) {
			m.claims |= claim.Kind
		}
	}
	return m
}

// compareMatches puts the better match first. Twins and Services choose by this one order, so they agree
// whichever is reconciled first. Of two equal twins the older has had its address for longer.
func compareMatches(a, b match) int {
	return cmp.Or(
		cmp.Compare(b.claims, a.claims),
		desired.TrueFirst(names.FirstName(a.twin) == a.service.Twin, names.FirstName(b.twin) == b.service.Twin),
		desired.TrueFirst(names.IsReserved(a.twin), names.IsReserved(b.twin)),
		desired.TrueFirst(desired.Inherited(a.twin), desired.Inherited(b.twin)),
		desired.OlderFirst(a.twin, b.twin),
		cmp.Compare(a.service.Key.Namespace, b.service.Key.Namespace),
		cmp.Compare(a.service.Key.Name, b.service.Key.Name),
	)
}

// vacant reports whether the twin can be taken over: it is parked, or is in its grace and worth keeping.
func vacant(t desired.Tenant, twin *corev1.Service) bool {
	switch {
	case twin.DeletionTimestamp != nil:
		return false
	case names.IsParked(twin):
		return t.Parks(twin)
	case !t.Keeps(twin) || !names.IsReserved(twin) && (!retains(rulesOf(t, twin)) || !worthKeeping(twin)):
		return false
	}
	origin, _ := names.OriginOf(twin)
	serves := func(service *model.Service) bool { return t.Serves(twin, service) }
	return !slices.ContainsFunc(t.Inventory.ServicesWith(model.NameClaim(origin.Service)), serves) && !t.Redundant(twin)
}

// twinsFor returns the vacant twins that the Service claims, best first, whether they fit it or not.
func twinsFor(t desired.Tenant, service *model.Service) (matches []match) {
	seen := map[string]bool{}
	for _, claim := range service.Claims() {
		for _, twin := range t.Inventory.TwinsWith(claim) {
			if seen[twin.Name] || model.Borrowed(twin, claim) {
				continue
			}
			if seen[twin.Name] = true; vacant(t, twin) {
				matches = append(matches, newMatch(service, twin))
			}
		}
	}
	slices.SortFunc(matches, compareMatches)
	return matches
}

// ServicesClaiming returns the Services that claim the twin. One may be listed twice.
func ServicesClaiming(t desired.Tenant, twin *corev1.Service) (services []*model.Service) {
	for _, claim := range model.TwinClaims(twin) {
		services = append(services, t.Inventory.ServicesWith(claim)...)
	}
	return slices.DeleteFunc(services, func(service *model.Service) bool { return service.Balancer == nil })
}

// wouldTake reports whether the match's Service could take its twin, if no other Service does.
func wouldTake(t desired.Tenant, m match) bool {
	if m.claims == 0 || !t.WantsTwin(m.service) || invalidService(m.service).Exists() || !m.service.HasNodePorts() || misfit(t, m) != "" {
		return false
	}
	if own := t.TwinOf(m.service); own != nil {
		return canMoveTo(t, m.service, m.twin) && outgrown(t, own, m)
	}
	if holder := t.Inventory.Twin(t.TwinName(m.service)); holder != nil && !t.Parks(holder) {
		return false // a conflict
	}
	// A restore can bring back the address without the conditions. Any other address is another balancer's.
	shown := m.service.Balancer.Ingress
	return len(shown) == 0 || len(m.service.Conditions) > 0 || slices.EqualFunc(shown, m.twin.Status.LoadBalancer.Ingress, desired.SameIngress)
}

// canMoveTo reports whether the twin is a parked one that could replace the Service's own. A Service that
// is in scope only through its own twin would get no other.
func canMoveTo(t desired.Tenant, service *model.Service, twin *corev1.Service) bool {
	return t.Parks(twin) && len(twin.Status.LoadBalancer.Ingress) > 0 && t.Offers(service.Balancer.Class) && sameClass(t, service, twin)
}

// outgrown reports whether a Service requests the match's address, which its own twin does not have. The
// allocator would not give it that while the other twin holds it. Only the tenant's own edit moves a served twin.
func outgrown(t desired.Tenant, own *corev1.Service, m match) bool {
	if m.claims&model.ByAddress == 0 || newMatch(m.service, own).claims&model.ByAddress != 0 ||
		!t.Keeps(own) || names.IsReserved(own) || own.DeletionTimestamp != nil {
		return false
	}
	v := desired.View{Tenant: t, Service: m.service, Twin: own}
	ledger := map[string]string{names.AddressRequest: own.Annotations[names.AddressRequest]}
	return len(own.Status.LoadBalancer.Ingress) == 0 || addressRequest(v, asked(v)).record(ledger, v.Adopting())
}

// Claimed reports whether a Service would take the twin over. Such a twin neither expires nor gives way.
func Claimed(t desired.Tenant, twin *corev1.Service) bool {
	return slices.ContainsFunc(ServicesClaiming(t, twin), func(service *model.Service) bool { return wouldTake(t, newMatch(service, twin)) })
}

// outranked reports whether the match's twin is the first choice of a Service with a better claim.
func outranked(t desired.Tenant, m match) bool {
	return slices.ContainsFunc(ServicesClaiming(t, m.twin), func(rival *model.Service) bool {
		if other := newMatch(rival, m.twin); compareMatches(other, m) >= 0 || !wouldTake(t, other) {
			return false
		}
		choices := twinsFor(t, rival)
		first := slices.IndexFunc(choices, func(choice match) bool { return wouldTake(t, choice) })
		return first >= 0 && choices[first].twin.Name == m.twin.Name
	})
}

// inheritance returns the twin that the view's Service takes over. If there is none, whyNot says why it
// does not get the best one that it claims, if it claims any.
func inheritance(v desired.View) (twin *corev1.Service, whyNot string) {
	if v.Twin != nil && !slices.ContainsFunc(v.Service.StatedClaims(), func(claim model.Claim) bool { return requestsParked(v.Tenant, claim) }) {
		return nil, ""
	}
	for _, m := range twinsFor(v.Tenant, v.Service) {
		why := misfit(v.Tenant, m)
		switch {
		case why != "":
		case !wouldTake(v.Tenant, m) || v.NoVMs().Exists():
			continue
		case outranked(v.Tenant, m):
			why = "another Service has a better claim to it"
		default:
			return m.twin, ""
		}
		whyNot = cmp.Or(whyNot, "the kept address "+addressList(m.twin)+" was not returned, since "+why)
	}
	return nil, whyNot
}

func requestsParked(t desired.Tenant, claim model.Claim) bool {
	return claim.Kind == model.ByAddress && slices.ContainsFunc(t.Inventory.TwinsWith(claim), t.Parks)
}

// inherit plans the one write that makes from the Service's twin. It keeps its name and its placement,
// and takes all else from the Service.
func inherit(v desired.View, from *corev1.Service) Plan {
	earlier, _ := names.OriginOf(from)
	v.Twin = from.DeepCopy()
	v.Twin.Labels[names.ClusterLabel] = v.ID.Name
	v.Twin.Labels[names.ServiceNamespaceLabel], v.Twin.Labels[names.ServiceNameLabel] = v.Service.Key.Namespace, v.Service.Key.Name
	if !v.Adopting() {
		delete(v.Twin.Labels, names.ParkedLabel)
		for _, key := range slices.Concat(parkingAnnotations, []string{names.NotReturnedAnnotation}) {
			delete(v.Twin.Annotations, key)
		}
		v.Twin.Annotations[names.InheritedAnnotation] = earlier.Service.String()
		(&Plan{Twin: v.Twin}).bind(v.Service)
		// A pool that the twin is in already is no edit, which would drop an address that the allocator wrote.
		if request := addressRequest(v, asked(v)); len(model.Pick(request.values, addressKeys)) == 0 {
			request.record(v.Twin.Annotations, true)
		}
	}
	v.HasSelectorPeers = len(from.Spec.Selector) > 0 && slices.ContainsFunc(sharers(v.Tenant, from), func(other *corev1.Service) bool {
		return !names.IsParked(other) && model.ShareLocally(from, other)
	})
	plan := shapeTwin(v)
	plan.Twin.Annotations[names.InheritedAnnotation] = earlier.Service.String()
	plan.Inherits = from
	return plan
}

// misfit says in what a new twin of the match's Service would differ from the match's twin, if it would.
// An internal Service must never inherit a public address.
func misfit(t desired.Tenant, m match) string {
	v, b, spec := desired.View{Tenant: t, Service: m.service, Twin: m.twin}, m.service.Balancer, &m.twin.Spec
	switch {
	case !sameClass(t, m.service, m.twin):
		return "it is of another class"
	case len(b.Families) > 0 && len(spec.IPFamilies) > 0 && spec.IPFamilies[0] != b.Families[0] && !madeDo(m.twin, b):
		return "it has another primary IP family"
	}
	return misplacement(v)
}

// sameClass reports whether the twin has the Service's class, both in the tenant and in the infra cluster.
func sameClass(t desired.Tenant, service *model.Service, twin *corev1.Service) bool {
	had, class := names.Stored(twin, names.ClassAnnotation), service.Balancer.Class
	rules, _ := t.Policy.Services.ForClass(class)
	plain := func(class string) bool {
		return class == "" || class == t.Policy.Services.TenantClass && t.Policy.Services.Classes[class] == nil
	}
	return (had == class || plain(had) && plain(class)) && ptr.Deref(twin.Spec.LoadBalancerClass, "") == rules.InfraClass
}

// madeDo reports whether the twin has the only family of the infra cluster, as a new one would.
func madeDo(twin *corev1.Service, b *model.Balancer) bool {
	return len(b.Families) > 1 && !b.RequireDualStack && len(twin.Spec.IPFamilies) == 1 && ptr.Deref(twin.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyPreferDualStack
}

func misplacement(v desired.View) string {
	const otherPool, otherAddress = "it is from another pool", "the requested address is another"
	request := addressRequest(v, asked(v))
	want, have := request.over(v.Rules().Annotations), model.Pick(v.Twin.Annotations, request.keys)
	wantsAddress, wantsPool := len(model.Pick(want, addressKeys)) > 0, len(model.Pick(want, poolKeys)) > 0
	// An address in the spec that no Service asked for is the allocator's own choice.
	accepted, _, _ := strings.Cut(names.Stored(v.Twin, names.AddressRequest), ",")
	hasAddress := len(model.Pick(have, addressKeys)) > 0 || v.Twin.Spec.LoadBalancerIP != "" && (accepted != "" || v.Adopting())
	hasPool := len(model.Pick(have, poolKeys)) > 0
	switch {
	case wantsAddress && !holdsAll(v.Twin, want):
		return otherAddress
	case request.refusal.Exists():
		return otherPool
	case names.IsReserved(v.Twin) && !hasPool && len(request.values) == 0 && (hasAddress || v.Twin.Spec.LoadBalancerIP != ""):
		return "" // the operator chose this address for the name, in place of the default pool
	case wantsPool && !placedAs(v.Twin, model.Pick(want, poolKeys), have), hasPool && !wantsPool && !wantsAddress:
		return otherPool
	case hasAddress && !hasPool && !wantsAddress && !wantsPool:
		return "it was requested, and this Service requests none"
	}
	return ""
}

// holdsAll reports whether the twin has every address that the placement keys ask for.
func holdsAll(twin *corev1.Service, placement map[string]string) bool {
	held := model.HeldIPs(twin)
	for list := range maps.Values(model.Pick(placement, addressKeys)) {
		for field := range strings.SplitSeq(list, ",") {
			if !slices.Contains(held, parseIP(field)) {
				return false
			}
		}
	}
	return true
}

// bind says on the twin whose it is, unless its name does.
func (p *Plan) bind(service *model.Service) {
	const uuidLength = 36
	uid := string(service.UID)
	switch {
	case p.Twin.Name == service.Twin:
		uid = ""
	case len(uid) != uuidLength: // a forged one may be of any length
		uid = service.Twin[1:]
	}
	desired.SetOrDelete(p.Twin.Annotations, names.ServiceUIDAnnotation, uid)
}

// sharers returns the tenant's other twins, parked or not, that have an address of this one.
func sharers(t desired.Tenant, twin *corev1.Service) (found []*corev1.Service) {
	for _, ip := range model.HeldIPs(twin) {
		found = append(found, t.Inventory.TwinsWith(model.AddressClaim(ip))...)
	}
	return slices.DeleteFunc(found, func(other *corev1.Service) bool { return other.Name == twin.Name })
}
