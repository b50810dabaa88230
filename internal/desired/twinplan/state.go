package twinplan

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

// AddressState says how a twin holds its address.
type AddressState string

// The states of an address. A reservation is served while it has a Service.
const (
	AddressServed   AddressState = "served"
	AddressParked   AddressState = "parked"
	AddressReserved AddressState = "reserved"
)

// StateOf returns the state of a twin's addresses.
func StateOf(twin *corev1.Service) AddressState {
	switch {
	case !names.IsParked(twin):
		return AddressServed
	case names.IsReserved(twin):
		return AddressReserved
	default:
		return AddressParked
	}
}

// ParkedUntil returns when a parked twin expires. It fails for a reservation, which has no such time.
func ParkedUntil(twin *corev1.Service) (time.Time, error) {
	return readTime(twin, names.ParkedUntilAnnotation)
}

// Damage says what is wrong with a parked twin or a reservation, for the operator. Usually nothing is.
func Damage(twin *corev1.Service) desired.Cause {
	if names.IsReserved(twin) {
		return checkReservedAddress(twin)
	}
	if _, err := ParkedUntil(twin); err != nil {
		return desired.Causef(names.ParkingDamaged, "%v, so the address %s does not expire; correct the "+
			"annotation, or run `kvfleet addresses release`", err, addressList(twin))
	}
	if _, err := readTime(twin, names.ParkedAtAnnotation); err != nil {
		return desired.Causef(names.ParkingDamaged, "%v, so the address %s is the last to give way; correct the "+
			"annotation", err, addressList(twin))
	}
	return desired.Cause{}
}

func checkReservedAddress(twin *corev1.Service) desired.Cause {
	reserved := KeptAddresses(twin)
	if requested := placementOf(twin, addressKeys); hasOtherAddress(twin, requested) {
		reserved = joinIPs(requestedIPs(requested))
	} else if !lostKeptAddress(twin) {
		return desired.Cause{}
	}
	return desired.Causef(names.AddressMismatch, "the reservation is for the address %s, but its twin has %s",
		reserved, addressList(twin))
}

// Provenance tells a Service that it got a kept address back, or why it did not. For most twins it is empty.
func Provenance(twin *corev1.Service) desired.Cause {
	if whyNot := names.Stored(twin, names.NotReturnedAnnotation); whyNot != "" {
		return desired.Causef(names.AddressNotReturned, "%s", whyNot)
	}
	if !desired.Inherited(twin) || !hasAddress(twin) || lostKeptAddress(twin) {
		return desired.Cause{}
	}
	if names.IsReserved(twin) {
		return desired.Causef(names.AddressReturned, "the address %s is the one reserved for %s",
			addressList(twin), twin.Annotations[names.ReservedAnnotation])
	}
	return desired.Causef(names.AddressReturned, "the address %s was kept from the earlier Service %s",
		addressList(twin), twin.Annotations[names.InheritedAnnotation])
}

// KeptAddresses returns, for a message, the addresses that a twin had when it was parked.
func KeptAddresses(twin *corev1.Service) string {
	if names.IsParked(twin) {
		return cmp.Or(names.Stored(twin, names.KeptAddressAnnotation), addressList(twin))
	}
	return addressList(twin)
}

func addressList(twin *corev1.Service) string {
	return cmp.Or(text.List(desired.Addresses(twin.Status.LoadBalancer.Ingress), 4), "(not assigned yet)")
}

// formatTime has a fixed width, so that stored times sort as text.
func formatTime(at time.Time) string { return at.UTC().Format("2006-01-02T15:04:05.000Z07:00") }

func readTime(twin *corev1.Service, annotation string) (time.Time, error) {
	value := twin.Annotations[annotation]
	at, err := time.Parse(time.RFC3339, strings.TrimSpace(value))
	if err != nil {
		return at, fmt.Errorf("%s is %.64q, which is no RFC 3339 time", annotation, value)
	}
	return at, nil
}
