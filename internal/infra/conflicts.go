package infra

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Not every allocator checks that a requested address is free, so two tenants' twins can have the same one.

// addressHeldSince estimates, in Unix seconds, when the twin got its present address.
func addressHeldSince(twin *corev1.Service) int64 {
	if requested, err := time.Parse(time.RFC3339, names.Stored(twin, names.AddressRequestedAt)); err == nil {
		return requested.Unix()
	}
	return twin.CreationTimestamp.Unix()
}

// TakenAddresses returns those of the twin's addresses that a twin of another tenant had first. Every replica
// comes to the same answer.
func (c *Cache) TakenAddresses(twin store.Key) (taken []string) {
	own := c.TwinAddresses.Get(twin)
	if own == nil {
		return nil
	}
	for _, ip := range own.Ingress {
		first := own
		for _, other := range c.TwinAddresses.Find(twinsByIP, addressTerm(ip)) {
			if slices.Contains(other.Ingress, ip) && compareHolders(other, first) < 0 {
				first = other
			}
		}
		if !sameTenant(first, own) {
			taken = append(taken, ip.String())
		}
	}
	return taken
}

// RivalsOf returns the twins of other tenants that have an address of this one.
func (c *Cache) RivalsOf(twin *TwinAddresses) (rivals []store.Key) {
	for _, ip := range twin.Ingress {
		for _, other := range c.TwinAddresses.Find(twinsByIP, addressTerm(ip)) {
			if !sameTenant(other, twin) {
				rivals = append(rivals, other.Key)
			}
		}
	}
	return rivals
}

func sameTenant(a, b *TwinAddresses) bool {
	return a.Key.Namespace == b.Key.Namespace && a.TenantName == b.TenantName
}

func compareHolders(a, b *TwinAddresses) int {
	return cmp.Or(
		cmp.Compare(a.HeldSince, b.HeldSince),
		cmp.Compare(a.Key.Namespace, b.Key.Namespace),
		cmp.Compare(a.Key.Name, b.Key.Name),
	)
}
