// Package fleetstatus sums up an installation for the commands. The TenantReports say how each tenant
// is, and the Leases say whether a live replica stands behind each report.
package fleetstatus

import (
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Fleet is what `kvfleet status` prints. Scripts read its JSON, so fields may be added but not changed.
type Fleet struct {
	Instance       string `json:"instance"`
	LeaseNamespace string `json:"leaseNamespace"`
	// Time is the infra API server's, when the Leases were read.
	Time     time.Time `json:"time"`
	Replicas []Replica `json:"replicas"`
	// Shards are those of the shard count in force, by index.
	Shards []Shard `json:"shards"`
	// Tenants are sorted by ID.
	Tenants []Tenant `json:"tenants"`
	// ConfigProblems come from the published settings. New leaves them to its caller.
	ConfigProblems []settings.Problem `json:"configProblems,omitempty"`
}

// New sums up the Leases and reports of one installation. The Leases must have been read first, at now.
func New(listed []coordinationv1.Lease, reports []*v1alpha1.TenantReport, now time.Time) *Fleet {
	f := &Fleet{Time: now, Replicas: []Replica{}, Shards: []Shard{}, Tenants: []Tenant{}}
	outdated := f.addShards(listed)
	f.addTenants(reports, outdated)
	return f
}

// Troubled reports whether an operator should look at the settings, a shard or a tenant.
func (f *Fleet) Troubled() bool {
	return len(f.ConfigProblems) > 0 || f.AnyShardTroubled() || slices.ContainsFunc(f.Tenants, Tenant.Troubled)
}

// AnyShardTroubled reports whether some tenants' reports may be stale or missing.
func (f *Fleet) AnyShardTroubled() bool {
	return slices.ContainsFunc(f.Shards, func(s Shard) bool { return s.Problem != "" })
}

// Tenant returns the tenant with this ID, or nil.
func (f *Fleet) Tenant(id tenant.ID) *Tenant {
	want := id.String()
	if i := slices.IndexFunc(f.Tenants, func(t Tenant) bool { return t.ID == want }); i >= 0 {
		return &f.Tenants[i]
	}
	return nil
}

// IDs returns the IDs of all tenants.
func (f *Fleet) IDs() (ids []tenant.ID) {
	for _, t := range f.Tenants {
		if id, err := tenant.ParseID(t.ID); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// ShardOf returns the shard of the tenants whose VMs are in the namespace. With no Leases it has no owner.
func (f *Fleet) ShardOf(namespace string) Shard {
	if len(f.Shards) == 0 {
		return Shard{Problem: unowned}
	}
	return f.Shards[leases.Layout{Count: len(f.Shards)}.Of(namespace)]
}
