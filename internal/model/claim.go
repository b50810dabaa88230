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

// ClaimKind is what a Service has in common with a twin that it may take over. A greater one counts
// for more than all lesser ones together.
type ClaimKind uint8

// A request weighs least because Services that share an address all make the same one. A twin that does
// not have the requested address is never taken over, whatever else it has in common.
const (
	ByAddress ClaimKind = 1 << iota
	ByName
	ByAddressName
)

// Claim is what twins and Services of one tenant are indexed by, so that each finds the other.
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

// Term is the claim as an index holds it.
func (c Claim) Term() string { return string('0'+rune(c.Kind)) + c.Namespace + "/" + c.Value }

// Retention is a Service's own say in what becomes of its address, as the tenant wrote it.
type Retention struct{ AddressName, Retain string }

// newRetention keeps enough of a value to tell that it is too long.
func newRetention(annotations map[string]string) Retention {
	cut := func(value string) string {
		return strings.Clone(value[:min(len(value), validation.LabelValueMaxLength+1)])
	}
	return Retention{AddressName: cut(annotations[names.AddressNameAnnotation]), Retain: cut(annotations[names.RetainAnnotation])}
}

// ValidName returns the address name, or "" if it is no valid label value.
func (r Retention) ValidName() string {
	if r.AddressName == "" || len(validation.IsValidLabelValue(r.AddressName)) > 0 {
		return ""
	}
	return r.AddressName
}

// Claims returns all by which the Service may take a twin over.
func (s *Service) Claims() []Claim { return append(s.StatedClaims(), NameClaim(s.Key)) }

// StatedClaims is Claims without the name. Few Services have any.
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
			if ip, err := netip.ParseAddr(strings.TrimSpace(field)); err == nil && ip.Zone() == "" && !slices.Contains(ips, ip) {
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

// TwinClaims returns the claims that a twin answers to. A reservation answers to its name both as a
// Service's and as an address name.
func TwinClaims(twin *corev1.Service) []Claim {
	origin, _ := names.OriginOf(twin)
	claims := []Claim{NameClaim(origin.Service)}
	add := func(claim Claim) {
		if claim.Value != "" && !slices.Contains(claims, claim) {
			claims = append(claims, claim)
		}
	}
	add(Claim{Kind: ByAddressName, Namespace: origin.Service.Namespace, Value: names.Stored(twin, names.AddressNameAnnotation)})
	namespace, reserved, _ := strings.Cut(names.Stored(twin, names.ReservedAnnotation), "/")
	add(Claim{Kind: ByName, Namespace: namespace, Value: reserved})
	add(Claim{Kind: ByAddressName, Namespace: namespace, Value: reserved})
	for _, ip := range HeldIPs(twin) {
		add(AddressClaim(ip))
	}
	return claims
}

// Borrowed reports whether a reservation answers to the claim only by the name or address name of another
// Service that had it. It keeps that Service's labels, since its finalizer waits for the slices by them.
func Borrowed(twin *corev1.Service, claim Claim) bool {
	origin, _ := names.OriginOf(twin)
	reserved := names.Stored(twin, names.ReservedAnnotation)
	return reserved != "" && claim.Kind != ByAddress && reserved != origin.Service.String() && reserved != claim.Namespace+"/"+claim.Value
}

// HeldIPs returns the twin's addresses, or the one that a reservation is still waiting for.
func HeldIPs(twin *corev1.Service) (ips []netip.Addr) {
	add := func(address string) {
		if ip, err := netip.ParseAddr(address); err == nil {
			ips = append(ips, ip)
		}
	}
	for _, ingress := range twin.Status.LoadBalancer.Ingress {
		add(ingress.IP)
	}
	if len(ips) == 0 && names.IsReserved(twin) {
		add(twin.Spec.LoadBalancerIP)
	}
	return ips
}
