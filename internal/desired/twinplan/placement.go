package twinplan

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// loadBalancerIPKey lets spec.loadBalancerIP be handled like the annotations that replace it. With
// its space it cannot be the key of a real one.
const loadBalancerIPKey = "spec loadBalancerIP"

// The keys with which MetalLB and Cilium are told where to place a Service.
var (
	addressKeys = append([]string{loadBalancerIPKey}, names.AddressAnnotations...)
	poolKeys    = []string{"metallb.io/address-pool", "metallb.universe.tf/address-pool"}
	sharingKeys = []string{"metallb.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip", "lbipam.cilium.io/sharing-key", "io.cilium/lb-ipam-sharing-key"}

	addressAndPoolKeys = slices.Concat(addressKeys, poolKeys)
)

// allocatedFromKeys are where MetalLB notes the pool that it took a Service's address from.
var allocatedFromKeys = []string{"metallb.io/ip-allocated-from-pool", "metallb.universe.tf/ip-allocated-from-pool"}

func isPlacementKey(key string) bool {
	return slices.Contains(addressKeys, key) || slices.Contains(poolKeys, key) || slices.Contains(sharingKeys, key)
}

// request is what a tenant asks for under one group of placement keys.
type request struct {
	subject string
	keys    []string
	// ledger is the annotation that holds the digest of the request last seen.
	ledger string
	// values are as they would stand on the twin.
	values  map[string]string
	refusal desired.Cause
}

// over returns the request together with the forced values that it does not replace. A key replaces
// only its own allocator's, or one that the allocator ignores would be a way out of the default pool.
func (r request) over(forced map[string]string) map[string]string {
	want := map[string]string{}
	maps.Copy(want, model.Pick(forced, r.keys))
	for asked := range r.values {
		maps.DeleteFunc(want, func(key, _ string) bool { return asked == loadBalancerIPKey || isMetalLBs(key) == isMetalLBs(asked) })
	}
	maps.Copy(want, r.values)
	return want
}

func isMetalLBs(key string) bool { return strings.HasPrefix(key, "metallb.") }

// record updates the ledger, and reports whether the tenant has edited its request. The ledger holds
// the last accepted request and, after a comma, a refused one. So it is no edit when the tenant takes
// a refused request back, nor when the policy comes to allow it.
func (r request) record(annotations map[string]string, adopting bool) (edited bool) {
	seen, known := "", strings.Split(annotations[r.ledger], ",")
	if len(r.values) > 0 {
		seen = digest(r.values)
	}
	edited = !adopting && !slices.Contains(known, seen)
	if r.refusal.Exists() && !adopting && known[0] != seen {
		seen = known[0] + "," + seen
	}
	desired.SetOrDelete(annotations, r.ledger, seen)
	return edited
}

// setPlacement passes on the address, pool and sharing key. An allocator moves a Service when one of
// them changes, so on a served twin only the tenant's own edit changes them: never adoption or policy.
func (p *Plan) setPlacement(v desired.View) {
	asked := asked(v)
	annotations, served := p.Twin.Annotations, len(p.Twin.Status.LoadBalancer.Ingress) > 0
	desired.SetOrDelete(annotations, loadBalancerIPKey, p.Twin.Spec.LoadBalancerIP)
	for _, r := range []request{addressRequest(v, asked), sharingRequest(v, asked)} {
		if r.ledger == names.AddressRequest && names.IsReserved(p.Twin) {
			p.keepReserved(v, r)
			continue
		}
		want, edited := r.over(v.Rules().Annotations), r.record(annotations, v.Adopting())
		have := model.Pick(annotations, r.keys)
		// An address in the spec that the tenant neither asks for nor has just taken back is the
		// allocator's: kube-vip writes its choice there.
		if ip := have[loadBalancerIPKey]; ip != "" && want[loadBalancerIPKey] == "" && !edited && (served || !v.Adopting()) {
			delete(have, loadBalancerIPKey)
			r.keys = slices.DeleteFunc(slices.Clone(r.keys), func(key string) bool { return key == loadBalancerIPKey })
		}
		switch {
		case r.refusal.Exists():
			p.Refusal = r.refusal
		case maps.Equal(want, have):
		case served && !edited && placedAs(p.Twin, want, have):
		case served && !edited:
			p.note(names.PlacementKept, "the load balancer keeps its earlier %s, since a change could move its address; recreate the Service to apply the present one", r.subject)
		default:
			for _, key := range r.keys {
				desired.SetOrDelete(annotations, key, want[key])
			}
		}
	}
	p.Twin.Spec.LoadBalancerIP = annotations[loadBalancerIPKey]
	delete(annotations, loadBalancerIPKey)

	if len(p.Twin.Spec.ExternalIPs) > 0 {
		p.note(names.PlacementKept, "the load balancer keeps externalIPs that would not be passed on today")
	}
}

// asked returns the Service's annotations together with its loadBalancerIP.
func asked(v desired.View) map[string]string {
	asked := map[string]string{}
	maps.Copy(asked, v.Service.Balancer.Annotations)
	asked[loadBalancerIPKey] = v.Service.Balancer.RequestedIP
	maps.DeleteFunc(asked, func(_, value string) bool { return value == "" })
	return asked
}

// placedAs reports whether a served twin, whose own keys are have, already is where want would put it.
func placedAs(twin *corev1.Service, want, have map[string]string) bool {
	values := func(entries map[string]string, keys []string) []string {
		return slices.Compact(slices.Sorted(maps.Values(model.Pick(entries, keys))))
	}
	for _, addresses := range values(want, addressKeys) {
		for field := range strings.SplitSeq(addresses, ",") {
			ip, _ := netip.ParseAddr(strings.TrimSpace(field))
			if !slices.ContainsFunc(twin.Status.LoadBalancer.Ingress, func(i corev1.LoadBalancerIngress) bool { return i.IP == ip.String() }) {
				return false
			}
		}
	}
	if pools := values(want, poolKeys); len(pools) > 0 {
		return slices.Equal(pools, values(have, poolKeys)) || slices.Equal(pools, values(twin.Annotations, allocatedFromKeys))
	}
	return len(want) > 0 && slices.Equal(values(want, sharingKeys), values(have, sharingKeys))
}

// addressRequest takes address and pool together, so that an address replaces the default pool,
// which need not hold it.
func addressRequest(v desired.View, asked map[string]string) request {
	r := request{subject: "address or pool", keys: addressAndPoolKeys, ledger: names.AddressRequest}
	r.values = model.Pick(asked, r.keys)
	rules := v.Rules()
	defaultPools := slices.Collect(maps.Values(model.Pick(rules.Annotations, poolKeys)))
	for _, key := range r.keys {
		value, isAsked := r.values[key]
		switch {
		case !isAsked:
		case slices.Contains(poolKeys, key):
			if !slices.Contains(rules.AllowedPools, value) && !slices.Contains(defaultPools, value) {
				r.refusal = desired.Causef(names.PoolNotAllowed, "the pool %.64q is not allowed for this cluster; remove %s, or ask the operator to allow it", value, key)
			}
		default:
			for field := range strings.SplitSeq(value, ",") {
				if !mayRequest(v, parseIP(field)) {
					r.refusal = desired.Causef(names.AddressNotAllowed, "the address %.64q is not allowed for this cluster; remove %s, or ask the operator to allow it",
						field, strings.ReplaceAll(key, " ", "."))
				}
			}
		}
	}
	return r
}

// sharingRequest makes each key private to the tenant. MetalLB lets Local Services share only if
// their selectors are equal, and it takes all selectorless twins for equal, so the key does that check.
func sharingRequest(v desired.View, asked map[string]string) request {
	r := request{subject: "sharing key", keys: sharingKeys, ledger: names.SharingRequest, values: model.Pick(asked, sharingKeys)}
	scope := map[string]string{"tenant": v.ID.String()}
	if b := v.Service.Balancer; b.Local {
		scope["namespace"], scope["selector"] = v.Service.Key.Namespace, b.Selector
		if b.Selector == "" {
			scope["service"] = v.Service.Key.Name
		}
	}
	for key, value := range r.values {
		scope["key"] = value
		r.values[key] = "kvfleet-" + digest(scope)
	}
	return r
}

// digest is stored on twins, so its result for given entries must never change.
func digest(entries map[string]string) string {
	hash := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		hash.Write(fmt.Appendf(nil, "%s=%d:%s", key, len(entries[key]), entries[key]))
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}
