// Package desired decides what twins, endpoints and Nodes should be. It is the core that run, plan
// and explain share: its functions take values, return values and call no API.
package desired

import (
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Installation is what holds for every tenant of one kvfleet.
type Installation struct {
	// Instance is the value of the mark.
	Instance string
	// InfraCluster tells this infra cluster from others that have VMs of the same tenant.
	InfraCluster string
	// Twins, Slices and Nodes say which of the three jobs it does.
	Twins, Slices, Nodes bool
	// HealthChecksOff says that no packet may be sent to a VM, whatever a policy says.
	HealthChecksOff bool
}

// Tenant is one tenant, as far as every decision about it needs.
type Tenant struct {
	Installation
	ID tenant.ID
	// FoundBy is the kind of the object by which it was found: Cluster or Secret.
	FoundBy   string
	Policy    *policy.Policy
	Inventory Inventory
	// Guests and Machines are nil outside the controller. The holds that depend on them then stay as written.
	Guests   Guests
	Machines Machines
	// BeingDeleted is true from the deletion of its Cluster or Secret on, and also once that object is gone.
	BeingDeleted bool
	// Pools returns the address pools of MetalLB and Cilium. known is false if kvfleet may not read them,
	// and a nil Pools means the same.
	Pools func() (pools []*model.AddressPool, known bool)
	// NeighbourOwns reports whether a VM with these labels is another tenant's. It is nil if no other is known.
	NeighbourOwns func(labels map[string]string) bool
}

// Inventory looks things up, so that a decision costs what it touches and not what exists.
type Inventory interface {
	AddressBook
	InfraNetwork
	// VMI, VM and VMIsByHostname search the tenant's VM namespace, whoever a VM belongs to.
	VMI(name string) *model.VMI
	VM(name string) *model.VM
	VMIsByHostname(hostname string) []*model.VMI
	// VMIsLabelled returns the VMIs in the tenant's VM namespace that have all these labels.
	VMIsLabelled(labels map[string]string) []*model.VMI
	// VMIsByFirmware are the VMIs of any namespace with this firmware UUID, which is in lower case.
	VMIsByFirmware(uuid string) []*model.VMI
	// AnyMachine reports whether the labels of a VM or VMI in the tenant's VM namespace match.
	AnyMachine(match func(labels map[string]string) bool) bool
	// Twin returns the infra Service of that name beside the tenant's VMs, whoever it belongs to, or nil.
	Twin(name string) *corev1.Service
	// AnyTwin reports whether a twin that is labelled for the tenant matches.
	AnyTwin(match func(*corev1.Service) bool) bool
	// HostLabels returns the labels of an infra node.
	HostLabels(host string) (labels map[string]string, known bool)
	// Node and Nodes are the tenant's. There are none while it is out of reach.
	Node(name string) *model.Node
	Nodes() []*model.Node
}

// View is everything known about one twin name.
type View struct {
	Tenant
	// Service is the tenant Service that wants the twin. It is nil while the tenant is unknown, and
	// while a twin waits for its release: kvfleet then only follows the VMs last written.
	Service *model.Service
	Pods    []*model.Pods
	// Twin is the infra Service of that name, whoever it belongs to, or nil.
	Twin *corev1.Service
	// Written are the twin's slices, of every manager, sorted by name.
	Written []*discoveryv1.EndpointSlice
	// EndpointsObject is the twin's core Endpoints object, or nil.
	EndpointsObject *model.EndpointsObject
	// TwinCount is how many twins the tenant has, and NodePortCount how many infra node ports they take.
	// Both include the parked twins.
	TwinCount, NodePortCount int
	// TakenAddresses are those of the twin's addresses that another tenant's twin had first.
	TakenAddresses []string
	// AnnouncedWithoutEndpoint is true if Cilium announces the twin's address from a host that has none of
	// its ready endpoints. AnnouncementHasSettled says that it has had the time to move, and has not.
	AnnouncedWithoutEndpoint, AnnouncementHasSettled bool
	// AllocationEvent is the message of the allocator's latest AllocationFailed Event on the twin.
	AllocationEvent string
	// HasSelectorPeers says that the twin is Local, has a selector, and shares its address.
	HasSelectorPeers bool
	// Now is when the view was taken.
	Now time.Time
	// EmptySince is that of the Service's last status, if one is remembered.
	EmptySince time.Time
}

// Cause is a reason with the words that explain it. The zero Cause is none.
type Cause struct {
	Reason  names.Reason `json:"reason"`
	Message string       `json:"message"`
}

const maxMessage = 600

// Causef returns a Cause whose message is safe to show, whatever the arguments hold.
func Causef(reason names.Reason, format string, args ...any) Cause {
	return Cause{Reason: reason, Message: text.Plain(fmt.Sprintf(format, args...), maxMessage)}
}

// Exists is false for the zero Cause.
func (c Cause) Exists() bool { return c.Reason != "" }

// InfraID is the tenant's name with the namespace of its VMs: what a twin's labels say of its tenant.
func (t Tenant) InfraID() tenant.ID {
	return tenant.ID{Namespace: t.Policy.VMs.Namespace, Name: t.ID.Name}
}

// Keeps reports whether service is a twin of this tenant. It is not if another installation has
// marked it, or if it was made for a namesake from another namespace whose VMs share this one.
func (t Tenant) Keeps(service *corev1.Service) bool {
	origin, isTwin := names.OriginOf(service)
	mark, madeFor := service.Labels[names.InstanceLabel], service.Annotations[names.TenantAnnotation]
	if !isTwin || origin.InfraID != t.InfraID() {
		return false
	}
	forThisTenant := madeFor == "" || madeFor == t.ID.String()
	return mark == "" || mark == t.Instance && forThisTenant
}

// Owns reports whether the VM or VMI with this key and these labels is the tenant's.
func (t Tenant) Owns(key types.NamespacedName, labels map[string]string) bool {
	return key.Namespace == t.Policy.VMs.Namespace && matches(t.Policy.VMs.Labels, labels)
}

// HasTwin reports whether the infra Service exists and is the twin that the view is about.
func (v View) HasTwin() bool {
	if v.Twin == nil || !v.Keeps(v.Twin) {
		return false
	}
	if v.Service == nil {
		return true
	}
	return BelongsTo(v.Twin, v.Service) && !v.ClassChanged(v.Twin, v.Service)
}

// Backends says who names the endpoints of the view's Service, which must be known.
func (v View) Backends() policy.Backends {
	if v.KeepsSelector() || v.KeepsFormerSelector() {
		return policy.BySelector
	}
	return v.WantedBackends()
}

// WantedBackends is what Backends would be if the twin did not have to keep a selector.
func (v View) WantedBackends() policy.Backends {
	switch local := v.Service.Balancer.Local; {
	case v.Twins && local:
		return v.possibleBackends(v.Policy.Endpoints.Local)
	case v.Twins:
		return v.possibleBackends(v.Policy.Endpoints.Cluster)
	// Another controller shapes the twins, and kvfleet fills those that it leaves selectorless.
	case v.Twin != nil && len(v.Twin.Spec.Selector) > 0:
		return policy.BySelector
	case local:
		return policy.ByPods
	default:
		return policy.ByNodes
	}
}

// KeepsSelector reports whether the twin came with a selector that it cannot lose without being moved.
func (v View) KeepsSelector() bool {
	if !v.HasSelectorPeers || !v.Service.Balancer.Local {
		return false
	}
	return v.Adopting() || v.Twin.Annotations[names.HadSelector] != ""
}

// WorkerSelector selects the launcher Pods of the tenant's workers.
func (t Tenant) WorkerSelector() map[string]string {
	selector := map[string]string{}
	maps.Copy(selector, t.Policy.VMs.WorkerLabels)
	maps.Copy(selector, t.Policy.VMs.Labels)
	return selector
}

// Adopting reports whether the twin exists and does not have kvfleet's mark yet.
func (v View) Adopting() bool { return v.Twin != nil && v.Twin.Labels[names.InstanceLabel] == "" }

// Manages reports whether this installation wrote the slice.
func (i Installation) Manages(slice *discoveryv1.EndpointSlice) bool {
	manager, mark := slice.Labels[discoveryv1.LabelManagedBy], slice.Labels[names.InstanceLabel]
	return manager == names.SliceManager && mark == i.Instance
}
