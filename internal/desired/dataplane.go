package desired

import (
	"cmp"
	"math/big"
	"net/netip"
	"slices"
	"strings"

	netutils "k8s.io/utils/net"

	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// Where the infra cluster's data plane cannot do what a Service asks, kvfleet must not say that it does.

// NeedsSelector reports whether only a selector gets backends for the tenant's twins.
func (t Tenant) NeedsSelector() bool {
	return t.Inventory.DataPlaneIn(t.Policy.VMs.Namespace) == model.OVNUserDefined
}

// possibleBackends returns the backends that the policy wants, or BySelector where kvfleet's slices would get no
// traffic.
func (t Tenant) possibleBackends(wanted policy.Backends) policy.Backends {
	if wanted != policy.External && t.NeedsSelector() {
		return policy.BySelector
	}
	return wanted
}

// LocalNotHonored says so if the view's Service is Local, and its twin must send to every worker all the same.
func (v View) LocalNotHonored() Cause {
	if !v.Service.Balancer.Local || !v.NeedsSelector() || v.WantedBackends() != policy.BySelector {
		return Cause{}
	}
	return Causef(names.LocalNotSupported, "the infra cluster's network can only send to all workers, and one that "+
		"has no pod of the Service drops the traffic; use externalTrafficPolicy Cluster, or run a pod on every worker")
}

// SourceRangesIgnored says so if the view's Service is meant to exclude some clients, and nothing would.
func (v View) SourceRangesIgnored() Cause {
	balancer := v.Service.Balancer
	if len(balancer.SourceRanges) == 0 || v.Rules().SourceRangesEnforced {
		return Cause{}
	}
	if v.Inventory.DataPlaneIn(v.Policy.VMs.Namespace) == model.OtherDataPlane || !excludesClients(balancer) {
		return Cause{}
	}
	return Causef(names.SourceRangesNotEnforced, "the infra cluster's network does not enforce "+
		"loadBalancerSourceRanges, so a load balancer is open to every client; remove the ranges and filter in the "+
		"cluster, or ask the operator for a balancer that enforces them")
}

// excludesClients reports whether the source ranges, of which there is at least one, leave anyone out. As in
// kube-proxy, 0.0.0.0/0 alone excludes nobody from a dual-stack Service.
func excludesClients(balancer *model.Balancer) bool {
	var ranges []netip.Prefix
	for _, text := range balancer.SourceRanges {
		_, network, err := netutils.ParseCIDRSloppy(strings.TrimSpace(text))
		if err != nil {
			return true
		}
		ranges = append(ranges, model.ParseRanges([]string{network.String()})...)
	}
	anyApplies := false
	for _, family := range balancer.Families {
		ofFamily := slices.DeleteFunc(slices.Clone(ranges), func(cidr netip.Prefix) bool {
			return model.FamilyOf(cidr.Addr()) != family
		})
		if len(ofFamily) == 0 {
			continue
		}
		if !coverEveryAddress(ofFamily) {
			return true
		}
		anyApplies = true
	}
	return !anyApplies
}

// coverEveryAddress reports whether ranges of one family cover all of it, as 0.0.0.0/1 and 128.0.0.0/1 do. It sorts
// the ranges in place.
func coverEveryAddress(ranges []netip.Prefix) bool {
	slices.SortFunc(ranges, func(a, b netip.Prefix) int {
		return cmp.Or(a.Addr().Compare(b.Addr()), cmp.Compare(a.Bits(), b.Bits()))
	})
	size := func(hostBits int) *big.Int { return new(big.Int).Lsh(big.NewInt(1), uint(hostBits)) }
	addressBits := ranges[0].Addr().BitLen()
	covered := new(big.Int)
	// Two ranges are either apart, or one contains the other and sorts before it.
	var outer netip.Prefix
	for _, cidr := range ranges {
		if !outer.Contains(cidr.Addr()) {
			outer = cidr
			covered.Add(covered, size(addressBits-cidr.Bits()))
		}
	}
	return covered.Cmp(size(addressBits)) == 0
}
