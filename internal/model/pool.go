package model

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// Allocator is a program in the infra cluster that gives addresses to LoadBalancer Services.
type Allocator string

// The allocators whose annotations kvfleet knows.
const (
	MetalLB Allocator = "MetalLB"
	Cilium  Allocator = "Cilium"
	KubeVIP Allocator = "kube-vip"
)

// AddressPool is a MetalLB IPAddressPool or a CiliumLoadBalancerIPPool.
type AddressPool struct {
	Allocator Allocator
	Ranges    []AddressRange
	// Selectors choose the Services that may have an address of the pool. One match is enough. A pool
	// without selectors is open to all Services.
	Selectors []labels.Selector
}

// AddressRange is the addresses from First to Last, both included.
type AddressRange struct{ First, Last netip.Addr }

// Contains reports whether ip is an address of the pool.
func (p *AddressPool) Contains(ip netip.Addr) bool {
	return slices.ContainsFunc(p.Ranges, func(r AddressRange) bool {
		return r.First.Compare(ip) <= 0 && ip.Compare(r.Last) <= 0
	})
}

// Selects reports whether a Service with these labels may have an address of the pool.
func (p *AddressPool) Selects(serviceLabels labels.Set) bool {
	matches := func(selector labels.Selector) bool { return selector.Matches(serviceLabels) }
	return len(p.Selectors) == 0 || slices.ContainsFunc(p.Selectors, matches)
}

// LabelKeys returns the keys that the pool's selectors read.
func (p *AddressPool) LabelKeys() (keys []string) {
	for _, selector := range p.Selectors {
		requirements, _ := selector.Requirements()
		for _, requirement := range requirements {
			keys = append(keys, requirement.Key())
		}
	}
	return keys
}
