package names

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Annotations that a tenant sets on a Service. Its twin has a copy, since the Service may be forced away.
const (
	AddressNameAnnotation = Prefix + "address-name"
	RetainAnnotation      = Prefix + "retain"
)

// Annotations by which a twin outlives its Service.
const (
	// ServiceUIDAnnotation is the UID of the twin's Service, if the twin's name does not follow from it.
	ServiceUIDAnnotation = Prefix + "service-uid"
	// InheritedAnnotation names the Service from which the twin was taken over.
	InheritedAnnotation = Prefix + "inherited-from"
	// NotReturnedAnnotation says why the Service did not get an address that was kept for it.
	NotReturnedAnnotation = Prefix + "not-returned"
	// ReservedAnnotation is the NAMESPACE/NAME for which the operator has reserved the twin.
	ReservedAnnotation = Prefix + "reserved"
	// KeptAddressAnnotation lists the addresses that the twin had when it was last parked.
	KeptAddressAnnotation = Prefix + "kept-address"
	// BoundAtAnnotation is when kvfleet chose the twin for its Service. The write may have landed much later.
	BoundAtAnnotation = Prefix + "bound-at"
	// OutlivesTenantAnnotation replaces ClusterLabel on a served twin that must survive its tenant's deletion.
	OutlivesTenantAnnotation = Prefix + "outlives-tenant"
	// DisplacesAnnotation is on a twin that waits for an address of an exhausted pool. Its value is a time
	// and, after a space, the name of the parked twin that is about to be released for it.
	DisplacesAnnotation = Prefix + "displaces"
)

// ParkedLabel is on a parked twin.
const ParkedLabel = Prefix + "parked"

// Annotations on a parked twin. A reservation has only the first.
const (
	ParkedAtAnnotation    = Prefix + "parked-at"
	ParkedUntilAnnotation = Prefix + "parked-until"
	// MaxRetainedAnnotation is services.maxRetained at the time of parking. It is stored so that lowering
	// the setting does not release twins that are already parked.
	MaxRetainedAnnotation = Prefix + "max-retained"
	// OffboardedAnnotation says that ParkedUntilAnnotation was set when the tenant was offboarded.
	OffboardedAnnotation = Prefix + "offboarded"
)

// The annotations with which MetalLB and Cilium are asked for an address, each with the present key first.
var (
	MetalLBAddressAnnotations = []string{"metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs"}
	CiliumAddressAnnotations  = []string{"lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips"}
	AddressAnnotations        = slices.Concat(MetalLBAddressAnnotations, CiliumAddressAnnotations)
)

// Stored returns one of kvfleet's annotations on a twin, or "" if the twin lacks the mark. The annotation
// could then be a tenant's own, since cloud-provider-kubevirt copies all annotations to its twins.
func Stored(twin *corev1.Service, annotation string) string {
	if twin.Labels[InstanceLabel] == "" {
		return ""
	}
	return twin.Annotations[annotation]
}

// IsParked reports whether the infra Service is a parked twin. OriginOf says that it is no twin.
func IsParked(service *corev1.Service) bool {
	return service.Labels[ParkedLabel] != "" && service.Labels[InstanceLabel] != ""
}

// IsReserved reports whether the twin, parked or not, is a reservation.
func IsReserved(twin *corev1.Service) bool { return Stored(twin, ReservedAnnotation) != "" }

// HolderOf is like OriginOf, but also finds a parked twin's tenant and its last Service.
func HolderOf(service *corev1.Service) (origin Origin, found bool) {
	origin, found = OriginOf(service)
	if !found && IsParked(service) {
		id, err := tenant.ParseID(service.Annotations[TenantAnnotation])
		origin.InfraID.Name, found = id.Name, err == nil
	}
	return origin, found
}

// FirstName returns the name that follows from the UID of the twin's Service. It is the twin's own,
// unless the twin was inherited or has a second name.
func FirstName(twin *corev1.Service) string {
	return cmp.Or(Twin(types.UID(Stored(twin, ServiceUIDAnnotation))), twin.Name)
}

// OtherName turns a twin's first name into its second, and back, by inverting each digit. No UID that an
// API server makes gives a second name, since the digit for the UUID's version is inverted too.
func OtherName(name string) string {
	const digits = "0123456789abcdef"
	other := []byte(TwinPrefix(name))
	for i := 1; i < len(other); i++ {
		other[i] = digits[len(digits)-1-strings.IndexByte(digits, other[i])]
	}
	return string(other)
}
