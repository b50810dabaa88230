package twinplan

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Reservation is what the operator asks to keep for a name. Only the name is required.
type Reservation struct {
	Name types.NamespacedName
	// Class is the loadBalancerClass that the Service will have.
	Class   string
	Address netip.Addr
	Pool    string
	// Families are in the Service's order. With none, the infra cluster chooses.
	Families []corev1.IPFamily
}

// Reserve returns a new parked twin, placed as one for a Service of the reservation's class would be. Its
// name follows from the reservation's, so that a command which is run again makes no second one.
func Reserve(t desired.Tenant, r Reservation, now time.Time) *corev1.Service {
	name := names.Twin(types.UID(digest(map[string]string{"tenant": t.ID.String(), "reserved": r.Name.String()})))
	v := desired.View{Tenant: t, Service: &model.Service{Key: r.Name, Twin: name, Balancer: &model.Balancer{Class: r.Class}}}
	plan := Plan{Twin: &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: t.Policy.VMs.Namespace, Name: name}}}
	plan.setMetadata(v)
	plan.setClass(v)

	twin, asked := plan.Twin, request{keys: addressAndPoolKeys, values: map[string]string{}}
	desired.SetOrDelete(asked.values, poolKeys[0], r.Pool)
	if twin.Spec.IPFamilies = r.Families; r.Address.IsValid() {
		asked.values[loadBalancerIPKey], twin.Spec.IPFamilies = r.Address.String(), []corev1.IPFamily{model.FamilyOf(r.Address)}
	}
	for key, value := range asked.over(v.Rules().Annotations) {
		if key == loadBalancerIPKey {
			twin.Spec.LoadBalancerIP = value
		} else {
			twin.Annotations[key] = value
		}
	}
	if len(twin.Spec.IPFamilies) > 1 {
		twin.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	}
	twin.Spec.AllocateLoadBalancerNodePorts = t.Policy.Services.AllocateNodePorts
	twin.Annotations[names.ReservedAnnotation] = r.Name.String()
	return park(t, twin, now, 0)
}

// Reserved returns a parked twin as a reservation for the name.
func Reserved(parked *corev1.Service, name types.NamespacedName) *corev1.Service {
	twin := parked.DeepCopy()
	if earlier, _ := names.OriginOf(parked); earlier.Service != name { // its last Service must not take it back
		twin.Labels[names.ServiceNamespaceLabel], twin.Labels[names.ServiceNameLabel] = name.Namespace, name.Name
		delete(twin.Annotations, names.AddressNameAnnotation)
	}
	makeReservation(twin, name.String())
	return twin
}

// Fulfils reports whether a twin is of the reservation's class, and of its pool and families if it names any.
func Fulfils(twin *corev1.Service, r Reservation) bool {
	return names.Stored(twin, names.ClassAnnotation) == r.Class &&
		(r.Pool == "" || placedAs(twin, map[string]string{poolKeys[0]: r.Pool}, twin.Annotations)) &&
		(len(r.Families) == 0 || slices.Equal(r.Families, twin.Spec.IPFamilies))
}
