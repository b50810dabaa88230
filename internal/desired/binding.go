package desired

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// A twin says which Service it belongs to, by its labels and by names.FirstName. One write changes both,
// so no twin ever has two Services. A late write can give a Service two twins, and compareTwins then
// picks the same one on every replica.

// AddressBook finds the twins and Services of one tenant by what they claim.
type AddressBook interface {
	// TwinsWith and ParkedTwins return those of any installation. The caller may change the slice.
	TwinsWith(claim model.Claim) []*corev1.Service
	ParkedTwins() []*corev1.Service
	// ServicesWith finds none while the tenant is out of reach.
	ServicesWith(claim model.Claim) []*model.Service
	CountServicesWith(claim model.Claim) int
}

// Parks reports whether service is a parked twin that this installation keeps for this tenant.
func (t Tenant) Parks(service *corev1.Service) bool {
	return names.IsParked(service) && service.Namespace == t.Policy.VMs.Namespace &&
		service.Labels[names.InstanceLabel] == t.Instance && service.Annotations[names.TenantAnnotation] == t.ID.String()
}

// BelongsTo reports whether twin is labelled for this very Service, which may be nil.
func BelongsTo(twin *corev1.Service, service *model.Service) bool {
	origin, isTwin := names.OriginOf(twin)
	return isTwin && service != nil && origin.Service == service.Key && names.FirstName(twin) == service.Twin
}

// Serves reports whether twin belongs to the Service, which may be nil, and the Service still wants it.
// One that has given up its node ports does not: they may be another Service's by now.
func (t Tenant) Serves(twin *corev1.Service, service *model.Service) bool {
	return BelongsTo(twin, service) && service.HasNodePorts() && t.WantsTwin(service)
}

// TwinOf returns the Service's twin, which may have another installation's mark, or nil.
func (t Tenant) TwinOf(service *model.Service) (found *corev1.Service) {
	for _, twin := range t.Inventory.TwinsWith(model.NameClaim(service.Key)) {
		if BelongsTo(twin, service) && (found == nil || compareTwins(twin, found) < 0) {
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
	if holder := t.Inventory.Twin(service.Twin); holder != nil && (t.Parks(holder) || t.Keeps(holder) && names.FirstName(holder) != holder.Name) {
		return names.OtherName(service.Twin)
	}
	return service.Twin
}

// Redundant reports whether the twin's Service has another twin, which wins.
func (t Tenant) Redundant(twin *corev1.Service) bool {
	origin, _ := names.OriginOf(twin)
	winner := t.TwinOf(&model.Service{Key: origin.Service, Twin: names.FirstName(twin)})
	return winner != nil && winner.Name != twin.Name && t.Keeps(winner)
}

// compareTwins puts first the one of a Service's twins that stays. An inherited one wins over one that a
// late write created.
func compareTwins(a, b *corev1.Service) int {
	return cmp.Or(
		TrueFirst(a.DeletionTimestamp == nil, b.DeletionTimestamp == nil),
		TrueFirst(Inherited(a), Inherited(b)),
		TrueFirst(names.IsReserved(a), names.IsReserved(b)),
		OlderFirst(a, b),
	)
}

func OlderFirst(a, b *corev1.Service) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

func Inherited(twin *corev1.Service) bool { return names.Stored(twin, names.InheritedAnnotation) != "" }

// Addresses returns the IPs and host names of a load balancer.
func Addresses(ingress []corev1.LoadBalancerIngress) []string {
	addresses := make([]string, len(ingress))
	for i, entry := range ingress {
		addresses[i] = cmp.Or(entry.IP, entry.Hostname)
	}
	return addresses
}

func SetOrDelete(entries map[string]string, key, value string) {
	if value == "" {
		delete(entries, key)
	} else {
		entries[key] = value
	}
}
