package twinplan

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// allocatorTimeout is how long an allocator gets to react to a change before kvfleet concludes that it will not.
const allocatorTimeout = 15 * time.Second

// setAddressRequest passes on the requested address and pool. On a twin that has an address, only the tenant's
// own edit changes them: adoption and a change of policy do not.
func (p *Plan) setAddressRequest(v desired.View) {
	twin, r := p.Twin, addressRequest(v)
	if len(twin.Spec.ExternalIPs) > 0 {
		p.note(names.PlacementKept, "the load balancer keeps externalIPs that would not be passed on today")
	}
	if names.IsReserved(twin) {
		p.keepReservedAddress(r)
		return
	}
	want, edited := r.withDefaults(v.Rules().Annotations), r.isEdit(v)
	r.record(twin.Annotations, v.Adopting())

	keys := r.keys
	if want[loadBalancerIPKey] == "" && !edited && !mayHaveUncheckedRequest(v) {
		// Nobody asks for a loadBalancerIP, so one on the twin is the allocator's: kube-vip writes its choice there.
		keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key == loadBalancerIPKey })
	}
	switch {
	case r.refusal.Exists():
		p.Refusal = r.refusal
	case maps.Equal(want, placementOf(twin, keys)):
		p.checkAssignedAddress(want, v.Now)
	case !hasAddress(twin):
		writePlacement(twin, keys, want)
	case edited:
		writePlacement(twin, keys, want)
		if !holdsAll(twin, want) {
			twin.Annotations[names.AddressRequestedAt] = formatTime(v.Now)
		}
	case !isPlacedAs(twin, want):
		p.notePlacementKept("address or pool")
	}
	labelForKubeVIP(twin)
}

// mayHaveUncheckedRequest reports whether the twin is one of cloud-provider-kubevirt's that still waits for an
// address. That controller passes on any loadBalancerIP that the tenant asks for.
func mayHaveUncheckedRequest(v desired.View) bool { return v.Adopting() && !hasAddress(v.Twin) }

func (p *Plan) notePlacementKept(subject string) {
	p.note(names.PlacementKept, "the load balancer keeps its earlier %s, since a change could move its address; "+
		"recreate the Service to apply the present one", subject)
}

// checkAssignedAddress reports an allocator that was asked for one address, and has assigned another.
func (p *Plan) checkAssignedAddress(placement map[string]string, now time.Time) {
	if !hasOtherAddress(p.Twin, placement) {
		return
	}
	if requestedAt, err := readTime(p.Twin, names.AddressRequestedAt); err == nil {
		if left := requestedAt.Add(allocatorTimeout).Sub(now); left > 0 {
			p.Recheck = left
			return
		}
	}
	p.note(names.AddressMismatch, "the Service asks for the address %s, but the infra cluster has assigned %s",
		joinIPs(requestedIPs(placement)), addressList(p.Twin))
}

// hasOtherAddress reports whether the twin has been assigned IPs, and a requested one is not among them.
func hasOtherAddress(twin *corev1.Service, placement map[string]string) bool {
	asksForDHCP := slices.ContainsFunc(requestedIPs(placement), netip.Addr.IsUnspecified) // as kube-vip reads it
	return hasAddress(twin) && len(model.HeldIPs(twin)) > 0 && !asksForDHCP && !holdsAll(twin, placement)
}

// isPlacedAs reports whether the twin already has the address, and is in the pool, that the placement asks for.
// It is false for a placement that asks for neither.
func isPlacedAs(twin *corev1.Service, placement map[string]string) bool {
	if !holdsAll(twin, placement) {
		return false
	}
	pools := distinctValues(placement, poolKeys)
	if len(pools) == 0 {
		return len(placement) > 0
	}
	return slices.Equal(pools, distinctValues(twin.Annotations, poolKeys)) ||
		slices.Equal(pools, distinctValues(twin.Annotations, allocatedFromKeys))
}

func distinctValues(entries map[string]string, keys []string) []string {
	return slices.Compact(slices.Sorted(maps.Values(model.Pick(entries, keys))))
}

// addressRequest returns the address and pool that the view's Service asks for, checked against the policy.
func addressRequest(v desired.View) request {
	r := request{
		keys:             addressAndPoolKeys,
		values:           askedFor(v.Service, addressAndPoolKeys),
		digestAnnotation: names.AddressRequest,
	}
	for _, key := range r.keys {
		value, asked := r.values[key]
		switch {
		case !asked:
		case slices.Contains(poolKeys, key):
			r.refusal = checkPool(v, key, value)
		default:
			r.refusal = checkAddresses(v, key, value)
		}
		if r.refusal.Exists() {
			return r
		}
	}
	r.refusal = checkPoolIsHonoured(v, r)
	return r
}

func checkPool(v desired.View, key, pool string) desired.Cause {
	rules := v.Rules()
	if slices.Contains(rules.AllowedPools, pool) || slices.Contains(distinctValues(rules.Annotations, poolKeys), pool) {
		return desired.Cause{}
	}
	return desired.Causef(names.PoolNotAllowed,
		"the pool %.64q is not allowed for this cluster; remove %s, or ask the operator to allow it", pool, key)
}

func checkAddresses(v desired.View, key, list string) desired.Cause {
	for field := range strings.SplitSeq(list, ",") {
		if !mayRequest(v, parseIP(field)) {
			return desired.Causef(names.AddressNotAllowed, "the address %.64q is not allowed for this cluster; "+
				"remove %s, or ask the operator to allow it", field, strings.ReplaceAll(key, " ", "."))
		}
	}
	return desired.Cause{}
}

// mayRequest reports whether the Service may ask for ip: because the policy lists it, because its own twin has
// it, or because a parked twin that it could inherit has it.
func mayRequest(v desired.View, ip netip.Addr) bool {
	switch {
	case !ip.IsValid():
		return false
	case desired.Within(v.Rules().AllowedAddresses, ip):
		return true
	case v.Twin != nil && slices.Contains(model.HeldIPs(v.Twin), ip):
		return true
	}
	return slices.ContainsFunc(v.Inventory.TwinsWith(model.AddressClaim(ip)), func(twin *corev1.Service) bool {
		return canMoveTo(v.Tenant, v.Service, twin)
	})
}

// checkPoolIsHonoured refuses a Service that chooses a pool which the allocator would ignore. A Service that
// asks for a private pool would otherwise be served at a public address.
func checkPoolIsHonoured(v desired.View, r request) desired.Cause {
	rules, classless := v.Rules(), &v.Policy.Services
	pools := distinctValues(r.withDefaults(rules.Annotations), poolKeys)
	// Without its choice, the Service would get the default pool of its class. A class that differs from the
	// tenant's settings only by the name of a pool is a choice too.
	defaults := rules.Annotations
	if rules.InfraClass == classless.InfraClass && maps.Equal(rules.Labels, classless.Labels) {
		defaults = classless.Annotations
	}
	choosesPool := len(pools) > 0 && !slices.Equal(pools, distinctValues(defaults, poolKeys))
	if !choosesPool || hasAny(r.values, addressKeys) || !poolNameIsIgnored(v) {
		return desired.Cause{}
	}
	return desired.Causef(names.PoolNotSupported, "the infra cluster's allocator is not MetalLB, and ignores the "+
		"request for the pool %.64q; ask the operator how to get an address of that pool", pools[0])
}

// keepReservedAddress leaves a reservation where the operator put it, whatever its Service asks for.
func (p *Plan) keepReservedAddress(r request) {
	switch {
	case r.refusal.Exists():
		p.Refusal = r.refusal
	case len(r.values) > 0 && !isPlacedAs(p.Twin, r.values):
		p.note(names.PlacementKept, "the load balancer keeps the address that the operator has reserved for it, "+
			"instead of the requested address or pool")
	}
	labelForKubeVIP(p.Twin)
}
