// Package status tells operators how each tenant is doing: in metrics, in Events on its Cluster or
// Secret, and in one Lease for each shard, from which `kvfleet status` reads the whole fleet.
package status

import (
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/names"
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

// Tenant is one tenant's row. Its JSON is stored, so fields may be added but not changed.
type Tenant struct {
	// ID is "namespace/name".
	ID      string       `json:"id"`
	State   State        `json:"state"`
	Reason  names.Reason `json:"reason,omitempty"`
	Message string       `json:"message,omitempty"`
	// Connected tenants are in sync as of the report. For the others LastSync is when that ended, if
	// this replica has seen it.
	Connected bool      `json:"connected,omitempty"`
	LastSync  time.Time `json:"lastSync,omitzero"`
	Throttled bool      `json:"throttled,omitempty"`
	Served    int       `json:"served,omitempty"`
	Pending   int       `json:"pending,omitempty"`
	Refused   int       `json:"refused,omitempty"`
	// Services is nil unless the tenant is engaged, and in reports of earlier releases.
	Services *Services `json:"services,omitempty"`
	// Told is the last Event about the tenant, so that the shard's next owner does not repeat it.
	Told string `json:"told,omitempty"`

	// Object is where Events go, and Since is when this replica began to look after the tenant.
	Object           corev1.ObjectReference `json:"-"`
	Since            time.Time              `json:"-"`
	Skipped          map[names.Reason]int   `json:"-"`
	WithoutEndpoints WithoutEndpoints       `json:"-"`
}

// Annotation holds a shard's rows on its report Lease, as gzipped JSON in base64.
const Annotation = names.Prefix + "tenants"

// Encode makes the rows fit. It shortens the longest lists of Services first, so that no tenant crowds
// out another, and as a last resort leaves out the messages.
func Encode(rows []Tenant) (string, error) {
	rows = slices.Clone(rows)
	encoded, err := leases.Pack(rows)
	for limit := maxServices; err == nil && len(encoded) > maxWithServices && limit > 0; {
		limit /= 2
		for i := range rows {
			rows[i].Services = rows[i].Services.first(limit)
		}
		encoded, err = leases.Pack(rows)
	}
	if err != nil || len(encoded) <= leases.MaxPacked {
		return encoded, err
	}
	for i := range rows {
		rows[i].Message = ""
	}
	return leases.Pack(rows)
}

// Decode reads the rows of a report Lease.
func Decode(lease *coordinationv1.Lease) (rows []Tenant, err error) {
	if err := leases.Unpack(lease.Annotations[Annotation], &rows); err != nil {
		return nil, fmt.Errorf("the report in Lease %s: %w", lease.Name, err)
	}
	return rows, nil
}
