package desired

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// A twin says which Service it belongs to, by its labels and by names.FirstName. One write changes both, so no
// twin ever has two Services. A write that lands late can give a Service two twins. compareTwins then picks
// the same one on every replica.

// AddressBook finds the twins and Services of one tenant by what they claim.
type AddressBook interface {
	// TwinsWith and ParkedTwins include the twins of other installations. The caller may change the slice.
	TwinsWith(claim model.Claim) []*corev1.Service
	ParkedTwins() []*corev1.Service
	// ServicesWith finds none while the tenant is out of reach.
	ServicesWith(claim model.Claim) []*model.Service
	CountServicesWith(claim model.Claim) int
}

// Parks reports whether service is a parked twin that this installation keeps for this tenant.
func (t Tenant) Parks(service *corev1.Service) bool {
	return names.IsParked(service) && service.Namespace == t.Policy.VMs.Namespace &&
		service.Labels[names.InstanceLabel] == t.Instance &&
		service.Annotations[names.TenantAnnotation] == t.ID.String()
}

// BelongsTo reports whether twin was made for, or inherited by, the Service with this UID. service may be nil.
func BelongsTo(twin *corev1.Service, service *model.Service) bool {
	origin, isTwin := names.OriginOf(twin)
	return isTwin && service != nil && origin.Service == service.Key && names.FirstName(twin) == service.Twin
}

// Serves reports whether twin belongs to the Service, which may be nil, and should go on serving it. It should
// not if the Service has given up its node ports, since they may be another Service's by now.
func (t Tenant) Serves(twin *corev1.Service, service *model.Service) bool {
	return BelongsTo(twin, service) && service.HasNodePorts() && t.WantsTwin(service) && !t.ClassChanged(twin, service)
}

// ClassChanged reports whether twin belongs to the Service, but was made for another loadBalancerClass. The field
// is immutable, but a Service can become a NodePort and then a LoadBalancer of another class. The twin must then
// end, or an internal Service would answer at a public address.
func (t Tenant) ClassChanged(twin *corev1.Service, service *model.Service) bool {
	if !BelongsTo(twin, service) || service.Balancer == nil || twin.Labels[names.InstanceLabel] == "" {
		return false
	}
	stored := twin.Annotations[names.ClassAnnotation]
	if t.SameClass(stored, service.Balancer.Class) {
		return false
	}
	// The oldest twins do not store their class. A change of type would have cleared the Service's address.
	return stored != "" || !showsAddressOf(service, twin)
}

func showsAddressOf(service *model.Service, twin *corev1.Service) bool {
	shown := service.Balancer.Ingress
	return len(shown) > 0 && slices.EqualFunc(shown, twin.Status.LoadBalancer.Ingress, SameIngress)
}

// TwinOf returns the Service's twin, which may have another installation's mark, or nil.
func (t Tenant) TwinOf(service *model.Service) (found *corev1.Service) {
	for _, twin := range t.Inventory.TwinsWith(model.NameClaim(service.Key)) {
		if !BelongsTo(twin, service) {
			continue
		}
		if found == nil || compareTwins(twin, found) < 0 {
			found = twin
		}
	}
	return found
}

// TwinName returns the name of the Service's twin, or the one that a new twin would get. That is the
// second name if the first is held by a twin of the tenant that is parked, or has passed to another Service.
func (t Tenant) TwinName(service *model.Service) string {
	if twin := t.TwinOf(service); twin != nil {
		return twin.Name
	}
	holder := t.Inventory.Twin(service.Twin)
	if holder == nil {
		return service.Twin
	}
	inheritedByAnother := t.Keeps(holder) && names.FirstName(holder) != holder.Name
	if t.Parks(holder) || inheritedByAnother {
		return names.OtherName(service.Twin)
	}
	return service.Twin
}

// Redundant reports whether the twin's Service has two twins, and this is the one that must go.
func (t Tenant) Redundant(twin *corev1.Service) bool {
	origin, _ := names.OriginOf(twin)
	winner := t.TwinOf(&model.Service{Key: origin.Service, Twin: names.FirstName(twin)})
	return winner != nil && winner.Name != twin.Name && t.Keeps(winner)
}

// compareTwins orders the twins of one Service so that the one to keep comes first. An inherited twin wins over
// one that a late write created.
func compareTwins(a, b *corev1.Service) int {
	return cmp.Or(
		TrueFirst(a.DeletionTimestamp == nil, b.DeletionTimestamp == nil),
		TrueFirst(Inherited(a), Inherited(b)),
		TrueFirst(names.IsReserved(a), names.IsReserved(b)),
		OlderFirst(a, b),
	)
}

// OlderFirst orders Services by their time of creation, and then by name.
func OlderFirst(a, b *corev1.Service) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

// Inherited reports whether a Service has taken the twin over from an earlier Service, or from a reservation.
func Inherited(twin *corev1.Service) bool { return names.Stored(twin, names.InheritedAnnotation) != "" }

// Addresses returns the IPs and host names of a load balancer.
func Addresses(ingress []corev1.LoadBalancerIngress) []string {
	addresses := make([]string, len(ingress))
	for i, entry := range ingress {
		addresses[i] = cmp.Or(entry.IP, entry.Hostname)
	}
	return addresses
}

// SetOrDelete sets the key to value, or deletes it if value is empty.
func SetOrDelete(entries map[string]string, key, value string) {
	if value == "" {
		delete(entries, key)
	} else {
		entries[key] = value
	}
}
