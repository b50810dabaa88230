package twinplan

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// setSharingKey passes on the key with which Services share an address. As with the address, only the tenant's
// own edit changes it on a twin that has one.
func (p *Plan) setSharingKey(v desired.View) {
	if becomesLocalWhileSharing(v) {
		return // setTrafficPolicy reports it
	}
	twin, r := p.Twin, sharingRequest(v, v.Service.Balancer.Local)
	want, edited := r.withDefaults(v.Rules().Annotations), r.isEdit(v)
	r.record(twin.Annotations, v.Adopting())
	switch {
	case edited || !hasAddress(twin):
		writePlacement(twin, sharingKeys, want)
	case !slices.Equal(distinctValues(want, sharingKeys), distinctValues(twin.Annotations, sharingKeys)):
		p.notePlacementKept("sharing key")
	}
}

// sharingRequest makes each sharing key private to the tenant, and for a Local Service to its selector too.
// MetalLB lets Local Services share an address only if their selectors are equal, but twins have no selector.
func sharingRequest(v desired.View, local bool) request {
	r := request{keys: sharingKeys, values: askedFor(v.Service, sharingKeys), digestAnnotation: names.SharingRequest}
	scope := map[string]string{"tenant": v.ID.String()}
	if local {
		selector := v.Service.Balancer.Selector
		scope["namespace"], scope["selector"] = v.Service.Key.Namespace, selector
		if selector == "" {
			scope["service"] = v.Service.Key.Name
		}
	}
	for key, value := range r.values {
		scope["key"] = value
		r.values[key] = "kvfleet-" + digest(scope)
	}
	return r
}

// becomesLocalWhileSharing reports whether the Service has changed to Local, with the same sharing key, while
// another Service is served at its address. Its twin would get a new key, and the allocator would move it.
func becomesLocalWhileSharing(v desired.View) bool {
	if v.Twin == nil || !v.Service.Balancer.Local || !hasAny(v.Twin.Annotations, sharingKeys) {
		return false
	}
	onlyPolicyChanged := sharingRequest(v, true).isEdit(v) && !sharingRequest(v, false).isEdit(v)
	isServed := func(twin *corev1.Service) bool { return !names.IsParked(twin) }
	return onlyPolicyChanged && slices.ContainsFunc(sharersOf(v.Tenant, v.Twin), isServed)
}

// localPolicyWouldMove reports whether a change from Cluster to Local would cost the twin the address that it
// shares. want is the twin as planned so far.
func localPolicyWouldMove(v desired.View, want *corev1.Service) bool {
	switch {
	case v.Twin == nil || v.Twin.Spec.ExternalTrafficPolicy != clusterPolicy:
		return false
	case becomesLocalWhileSharing(v):
		return true
	}
	// The key stays the same if forceClusterPolicy was turned off. MetalLB then goes on sharing the address,
	// but Cilium never shares one between Local Services that have no selector.
	return haveSameSharingKey(v.Twin, want) && allocatorOf(v.Twin) != model.MetalLB &&
		len(sharersOf(v.Tenant, v.Twin)) > 0
}

// sharersOf returns the tenant's other twins, parked or not, that have an address of this one.
func sharersOf(t desired.Tenant, twin *corev1.Service) (sharers []*corev1.Service) {
	seen := map[string]bool{twin.Name: true}
	for _, ip := range model.HeldIPs(twin) {
		for _, other := range t.Inventory.TwinsWith(model.AddressClaim(ip)) {
			if !seen[other.Name] {
				seen[other.Name] = true
				sharers = append(sharers, other)
			}
		}
	}
	return sharers
}

func haveSameSharingKey(a, b *corev1.Service) bool {
	values := slices.Collect(maps.Values(model.Pick(a.Annotations, sharingKeys)))
	return slices.ContainsFunc(sharingKeys, func(key string) bool {
		return slices.Contains(values, b.Annotations[key])
	})
}

// releasePortHolders releases the parked twins that hold a port which twin needs on an address that it shares.
func releasePortHolders(t desired.Tenant, twin *corev1.Service) []Ending {
	if !hasAny(twin.Annotations, sharingKeys) {
		return nil
	}
	var holders []*corev1.Service
	for _, parked := range t.Inventory.ParkedTwins() {
		clashes := parked.Name != twin.Name && haveSameSharingKey(twin, parked) && haveSamePort(twin, parked)
		if clashes && wouldShare(t, twin, parked) {
			holders = append(holders, parked)
		}
	}
	return giveWay(expendable(t, holders), "a Service needs its port on the address that they share")
}

func haveSamePort(a, b *corev1.Service) bool {
	return slices.ContainsFunc(a.Spec.Ports, func(p corev1.ServicePort) bool {
		return slices.ContainsFunc(b.Spec.Ports, func(q corev1.ServicePort) bool { return keyOf(p) == keyOf(q) })
	})
}

// wouldShare reports whether twin requests the parked twin's address, has it, or would join a Service on it.
func wouldShare(t desired.Tenant, twin, parked *corev1.Service) bool {
	requested := placementOf(twin, addressKeys)
	if len(requested) > 0 && holdsAll(parked, requested) {
		return true
	}
	takesAnyAddress := len(requested) == 0 && !hasAddress(twin)
	return slices.ContainsFunc(sharersOf(t, parked), func(other *corev1.Service) bool {
		wouldJoin := takesAnyAddress && !names.IsParked(other)
		return other.Name == twin.Name || wouldJoin
	})
}

// releaseFormerSharers handles a twin whose sharing key changes from that of have to that of want. It releases
// the parked twins on its address, or the allocator would leave the address to them and move the served twin.
func releaseFormerSharers(t desired.Tenant, have, want *corev1.Service) []Ending {
	if have == nil || haveSameSharingKey(have, want) {
		return nil
	}
	if placement := placementOf(want, addressAndPoolKeys); len(placement) > 0 && !isPlacedAs(have, placement) {
		return nil // the Service asks to be moved
	}
	hasOtherKey := func(other *corev1.Service) bool { return !haveSameSharingKey(have, other) }
	sharers := slices.DeleteFunc(sharersOf(t, have), hasOtherKey)
	parked := expendable(t, sharers)
	if len(parked) < len(sharers) {
		return nil // one of them stays, so the twin is moved anyway
	}
	return giveWay(parked, "a Service on its address has changed its sharing key")
}
