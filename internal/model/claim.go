package model

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/names"
)

// ClaimKind is what a Service has in common with a twin that it may inherit. The kinds are bits, so a
// greater one outranks all lesser ones together.
type ClaimKind uint8

// ByAddress ranks lowest because all Services that share an address request the same one. Even so, a
// Service never inherits a twin that lacks the address it requests.
const (
	ByAddress ClaimKind = 1 << iota
	ByName
	ByAddressName
)

// Claim is a name or an address by which a Service finds a twin to inherit. Both are indexed by it.
type Claim struct {
	Kind ClaimKind
	// Namespace is empty for an address.
	Namespace, Value string
}

// NameClaim is the claim of the Services that have this name.
func NameClaim(service types.NamespacedName) Claim {
	return Claim{Kind: ByName, Namespace: service.Namespace, Value: service.Name}
}

// AddressClaim is the claim of the Services that request ip.
func AddressClaim(ip netip.Addr) Claim { return Claim{Kind: ByAddress, Value: ip.String()} }

// Term returns the claim as a key for an index.
func (c Claim) Term() string { return string('0'+rune(c.Kind)) + c.Namespace + "/" + c.Value }

// Retention holds a Service's annotations kvfleet.io/address-name and kvfleet.io/retain, unchecked.
type Retention struct{ AddressName, Retain string }

// newRetention truncates each value, but keeps enough of it to see that it was too long.
func newRetention(annotations map[string]string) Retention {
	cut := func(value string) string {
		return strings.Clone(value[:min(len(value), validation.LabelValueMaxLength+1)])
	}
	return Retention{
		AddressName: cut(annotations[names.AddressNameAnnotation]),
		Retain:      cut(annotations[names.RetainAnnotation]),
	}
}

// ValidName returns the address name, or "" if it is no valid label value.
func (r Retention) ValidName() string {
	if r.AddressName == "" || len(validation.IsValidLabelValue(r.AddressName)) > 0 {
		return ""
	}
	return r.AddressName
}

// Claims returns every claim by which the Service may inherit a twin.
func (s *Service) Claims() []Claim { return append(s.StatedClaims(), NameClaim(s.Key)) }

// StatedClaims returns the claims other than the Service's own name. Few Services have any.
func (s *Service) StatedClaims() (claims []Claim) {
	if s.Balancer == nil || s.Deleting {
		return nil
	}
	if name := s.Retention.ValidName(); name != "" {
		claims = append(claims, Claim{Kind: ByAddressName, Namespace: s.Key.Namespace, Value: name})
	}
	for _, ip := range s.Balancer.requestedIPs() {
		claims = append(claims, AddressClaim(ip))
	}
	return claims
}

// requestedIPs stops at two: a load balancer has one address of each family.
func (b *Balancer) requestedIPs() (ips []netip.Addr) {
	add := func(list string) {
		for field := range strings.SplitSeq(list, ",") {
			if len(ips) == 2 || field == "" {
				return
			}
			ip, err := netip.ParseAddr(strings.TrimSpace(field))
			if err == nil && ip.Zone() == "" && !slices.Contains(ips, ip) {
				ips = append(ips, ip)
			}
		}
	}
	add(b.RequestedIP)
	for _, key := range names.AddressAnnotations {
		add(b.Annotations[key])
	}
	return ips
}

// TwinClaims returns the claims that match a twin. The name of a reservation matches both as a Service's
// name and as an address name.
func TwinClaims(twin *corev1.Service) []Claim {
	origin, _ := names.OriginOf(twin)
	claims := []Claim{NameClaim(origin.Service)}
	add := func(claim Claim) {
		if claim.Value != "" && !slices.Contains(claims, claim) {
			claims = append(claims, claim)
		}
	}
	addressName := names.Stored(twin, names.AddressNameAnnotation)
	add(Claim{Kind: ByAddressName, Namespace: origin.Service.Namespace, Value: addressName})
	namespace, reserved, _ := strings.Cut(names.Stored(twin, names.ReservedAnnotation), "/")
	add(Claim{Kind: ByName, Namespace: namespace, Value: reserved})
	add(Claim{Kind: ByAddressName, Namespace: namespace, Value: reserved})
	for _, ip := range HeldIPs(twin) {
		add(AddressClaim(ip))
	}
	return claims
}

// Borrowed reports whether the claim matches a reservation only because another Service has used it.
//
// For example, an address is reserved for "web", and "api" inherits it by requesting that address. The twin
// keeps the labels of "api" when it is parked again, because the finalizer of "api" finds its slices by
// them. That must not give the address to the next Service called "api".
func Borrowed(twin *corev1.Service, claim Claim) bool {
	reservedFor := names.Stored(twin, names.ReservedAnnotation)
	if reservedFor == "" || claim.Kind == ByAddress {
		return false
	}
	origin, _ := names.OriginOf(twin)
	return reservedFor != origin.Service.String() && reservedFor != claim.Namespace+"/"+claim.Value
}
