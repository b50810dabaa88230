package status

import (
	"cmp"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/leases"
)

// Service is what the controller publishes of a tenant Service that is refused, pending or degraded, or
// has a VM left out. Its JSON is stored, so fields may be added but not changed.
type Service struct {
	// Name is "namespace/name" in the tenant.
	Name string `json:"name"`
	// Twin is the name of its twin, whether or not that exists.
	Twin string `json:"twin,omitempty"`
	// Problems are those in the Service's conditions.
	Problems []desired.Finding `json:"problems,omitempty"`
	LeftOut  []LeftOut         `json:"leftOut,omitempty"`
	// Omitted counts the entries of LeftOut that did not fit.
	Omitted int `json:"omitted,omitempty"`
}

// LeftOut is a Node with pods, or the VM under it, that gets no traffic.
type LeftOut struct {
	VM   string `json:"vm,omitempty"`
	Node string `json:"node,omitempty"`
	desired.Finding
}

// Services is the part of a tenant's row that is about single Services.
type Services struct {
	Items []Service `json:"items,omitempty"`
	// Omitted counts the Services that did not fit.
	Omitted int `json:"omitted,omitempty"`
}

// Find returns what is published of the Service with this "namespace/name" and twin, or nil. An empty
// twin matches any. s may be nil.
func (s *Services) Find(name, twin string) *Service {
	if s == nil {
		return nil
	}
	if i := slices.IndexFunc(s.Items, func(item Service) bool { return item.Name == name && cmp.Or(twin, item.Twin) == item.Twin }); i >= 0 {
		return &s.Items[i]
	}
	return nil
}

// ReadServices returns, by tenant ID, what the newest report with that tenant says of its Services.
func ReadServices(all []coordinationv1.Lease) map[string]*Services {
	byTenant, renewed := map[string]*Services{}, map[string]time.Time{}
	for i := range all {
		if lease := leases.Read(&all[i]); lease.Role == leases.Report {
			rows, _ := Decode(&all[i]) // NewFleet reports one that cannot be read
			for _, row := range rows {
				if !lease.Renewed.Before(renewed[row.ID]) {
					byTenant[row.ID], renewed[row.ID] = row.Services, lease.Renewed
				}
			}
		}
	}
	return byTenant
}
