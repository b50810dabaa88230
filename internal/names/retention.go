package names

import (
	"cmp"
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

// Annotations on a twin that has outlived a Service, or is made to.
const (
	// ServiceUIDAnnotation says whose the twin is, where its name does not.
	ServiceUIDAnnotation = Prefix + "service-uid"
	// InheritedAnnotation names the Service from which the twin was taken over.
	InheritedAnnotation = Prefix + "inherited-from"
	// NotReturnedAnnotation says why the twin was made, although there was one to take over.
	NotReturnedAnnotation = Prefix + "not-returned"
	// ReservedAnnotation is the NAMESPACE/NAME for which the operator has reserved the twin.
	ReservedAnnotation = Prefix + "reserved"
)

// ParkedLabel is on a parked twin, in place of ClusterLabel.
const ParkedLabel = Prefix + "parked"

// Annotations on a parked twin. A reservation has only the first.
const (
	ParkedAtAnnotation    = Prefix + "parked-at"
	ParkedUntilAnnotation = Prefix + "parked-until"
	// MaxRetainedAnnotation is the limit under which the twin was parked, so that a lower one releases
	// nothing by itself.
	MaxRetainedAnnotation = Prefix + "max-retained"
	// OffboardedAnnotation says that the tenant's offboarding has set the time.
	OffboardedAnnotation = Prefix + "offboarded"
)

// AddressAnnotations are the keys with which MetalLB and Cilium are asked for an address.
var AddressAnnotations = []string{"metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs", "lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips"}

// Stored returns one of kvfleet's annotations on a twin. Without the mark it may be a tenant's own, which
// cloud-provider-kubevirt has copied, and is not believed.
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

// HolderOf is OriginOf for parked twins too. Their Service is the last that they had.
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
