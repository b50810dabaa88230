package twinplan

import (
	"hash/fnv"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Reservation is the operator's request to keep an address for a name. Only the name is required.
type Reservation struct {
	Name types.NamespacedName
	// Class is the loadBalancerClass that the Service will have.
	Class   string
	Address netip.Addr
	Pool    string
	// Families are in the Service's order. If there are none, the infra cluster chooses.
	Families []corev1.IPFamily
}

// Reserve returns a new parked twin with the settings of the reservation's class. Its name follows from the
// reservation's, so that running the command twice does not make two twins.
func Reserve(t desired.Tenant, r Reservation, now time.Time) *corev1.Service {
	name := names.Twin(types.UID(digest(map[string]string{"tenant": t.ID.String(), "reserved": r.Name.String()})))
	service := &model.Service{Key: r.Name, Twin: name, Balancer: &model.Balancer{Class: r.Class}}
	v, twin := desired.View{Tenant: t, Service: service}, newTwin(t, name)
	initMetadata(twin)
	plan := Plan{Twin: twin}
	plan.setMetadata(v)
	plan.setClass(v)

	asked := request{keys: addressAndPoolKeys, values: map[string]string{}, digestAnnotation: names.AddressRequest}
	desired.SetOrDelete(asked.values, poolKeys[0], r.Pool)
	if r.Pool != "" && !slices.Contains(distinctValues(v.Rules().Annotations, poolKeys), r.Pool) {
		asked.record(twin.Annotations, false) // so only a Service that asks for this pool inherits the twin
	}
	twin.Spec.IPFamilies = r.Families
	if r.Address.IsValid() {
		asked.values[loadBalancerIPKey] = r.Address.String()
		twin.Spec.IPFamilies = []corev1.IPFamily{model.FamilyOf(r.Address)}
	}
	writePlacement(twin, asked.keys, asked.withDefaults(v.Rules().Annotations))
	if len(twin.Spec.IPFamilies) > 1 {
		twin.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	}
	twin.Spec.AllocateLoadBalancerNodePorts = t.Policy.Services.AllocateNodePorts
	twin.Annotations[names.ReservedAnnotation] = r.Name.String()
	return park(t, twin, now, 0)
}

// AsReservation returns a copy of an existing twin that is reserved for the name. A served twin gains only an
// annotation, so its traffic is not disturbed.
func AsReservation(existing *corev1.Service, name types.NamespacedName) *corev1.Service {
	twin := existing.DeepCopy()
	initMetadata(twin)
	twin.Annotations[names.ReservedAnnotation] = name.String()
	if !names.IsParked(twin) {
		return twin
	}
	if earlier, _ := names.OriginOf(twin); earlier.Service != name { // its last Service must not inherit it
		twin.Labels[names.ServiceNamespaceLabel], twin.Labels[names.ServiceNameLabel] = name.Namespace, name.Name
		delete(twin.Annotations, names.AddressNameAnnotation)
	}
	makeParkedReservation(twin)
	return twin
}

// makeParkedReservation keeps a parked twin from expiring. A reservation never gives way, so if it may share its
// address, its ports are replaced with one that other Services are unlikely to need.
func makeParkedReservation(twin *corev1.Service) {
	for _, key := range expiryAnnotations {
		delete(twin.Annotations, key)
	}
	if len(twin.Spec.Ports) > 0 && !hasAny(twin.Annotations, sharingKeys) {
		return
	}
	const firstDynamicPort, dynamicPorts = 49152, 16384
	hash := fnv.New32a()
	hash.Write([]byte(twin.Name))
	port := firstDynamicPort + int32(hash.Sum32()%dynamicPorts)
	twin.Spec.Ports = []corev1.ServicePort{
		{Name: "reserved", Protocol: corev1.ProtocolTCP, Port: port, TargetPort: intstr.FromInt32(port)},
	}
}

// Fulfils reports whether a twin has the reservation's class, and its pool and families if it names any.
func Fulfils(twin *corev1.Service, r Reservation) bool {
	samePool := r.Pool == "" || isPlacedAs(twin, map[string]string{poolKeys[0]: r.Pool})
	sameFamilies := len(r.Families) == 0 || slices.Equal(r.Families, twin.Spec.IPFamilies)
	return names.Stored(twin, names.ClassAnnotation) == r.Class && samePool && sameFamilies
}
