// Package status describes how each of a replica's tenants is doing, and turns that into metrics.
// Package report publishes the same as TenantReports and Events.
package status

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// State is how far kvfleet is with a tenant.
type State string

// Only an Engaged tenant is fully served. In the other states its traffic stays as it is.
const (
	Engaged     State = "engaged"
	Connecting  State = "connecting"
	Unreachable State = "unreachable"
	// Refused tenants have a bad kubeconfig or are over a limit.
	Refused State = "refused"
	// Standby tenants have had cloud-provider-kubevirt, and are not yet taken over.
	Standby    State = "standby"
	HandedBack State = "handedback"
	// Departed tenants have twins left, but no Cluster or Secret.
	Departed State = "departed"
)

var states = []State{Engaged, Connecting, Unreachable, Refused, Standby, HandedBack, Departed}

// Tenant is the status of one tenant at one moment.
type Tenant struct {
	// ID is "namespace/name". InfraID has the namespace of the tenant's VMs instead.
	ID      string
	InfraID tenant.ID
	// Object is the tenant's Cluster or Secret, and Deleting is set while that is being deleted.
	Object   corev1.ObjectReference
	Deleting bool
	// Namesakes are the newer tenants with the same InfraID, which are refused.
	Namesakes []Tenant

	State   State
	Reason  names.Reason
	Message string
	// Since is when this replica began to look after the tenant.
	Since time.Time
	// Connected is set while the tenant's API server is being watched. Otherwise LastSync is when that
	// ended, if this replica saw it end.
	Connected bool
	LastSync  time.Time
	Throttled bool

	// Served, Pending and Refused count the tenant's Services.
	Served, Pending, Refused int
	WithoutEndpoints         WithoutEndpoints
	// Skipped counts, by reason, the endpoints that have pods and get no traffic.
	Skipped map[names.Reason]int
	// Services is nil unless the tenant is engaged.
	Services *Services

	// VMs counts the tenant's running VMs, and CheckedVMs those that have answered a health check.
	VMs, CheckedVMs int
	// HeldVMs counts, by reason, the VMs that are held in at least one twin.
	HeldVMs map[names.Reason]int
}

// Namesake returns the status of a tenant that is refused because an older one has the same name and
// has its VMs in the same namespace.
func Namesake(id, vmNamespace string) Tenant {
	return Tenant{
		ID:      id,
		State:   Refused,
		Reason:  names.InvalidTenant,
		Message: "an older tenant of the same name has its VMs in the namespace " + vmNamespace,
	}
}

// withNamesakes returns the tenants and all their namesakes in one list.
func withNamesakes(tenants []Tenant) []Tenant {
	for _, t := range tenants {
		tenants = append(tenants, t.Namesakes...)
	}
	return tenants
}
