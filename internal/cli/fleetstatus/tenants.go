package fleetstatus

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/report"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// Tenant is a TenantReport, with what the Leases say of its shard.
type Tenant struct {
	ID      string       `json:"id"`
	State   status.State `json:"state"`
	Reason  names.Reason `json:"reason,omitempty"`
	Message string       `json:"message,omitempty"`
	// Deleting is set while the tenant's Cluster or Secret is being deleted.
	Deleting bool   `json:"deleting,omitempty"`
	Shard    int    `json:"shard"`
	Replica  string `json:"replica,omitempty"`
	// Stale is set when the shard has no live owner, or its owner has not written the report or cannot
	// watch the infra cluster.
	Stale     bool      `json:"stale"`
	Connected bool      `json:"connected"`
	LastSync  time.Time `json:"lastSync,omitzero"`
	Served    int       `json:"served"`
	Pending   int       `json:"pending"`
	Refused   int       `json:"refused"`
	// Dark counts the served Services that have no ready endpoint or pod.
	Dark       int `json:"dark"`
	VMs        int `json:"vms"`
	CheckedVMs int `json:"checkedVMs"`
	// HeldVMs counts, by reason, the VMs that are kept from new connections.
	HeldVMs map[string]int32 `json:"heldVMs,omitempty"`

	// StateIsCurrent is set when State is the live owner's word, even if the report is stale.
	StateIsCurrent bool `json:"-"`
	// Services is nil if the report says nothing of single Services.
	Services *status.Services `json:"-"`
}

// Troubled reports whether an operator should look at the tenant.
func (t Tenant) Troubled() bool {
	if t.Stale {
		return true
	}
	if t.Deleting { // its API server and its kubeconfig are expected to go away
		return false
	}
	return t.State == status.Unreachable || t.State == status.Refused || status.IsFault(t.State, t.Reason)
}

// Leaving reports whether the tenant is being deleted or has been, so that its Services are expected to go dark.
func (t Tenant) Leaving() bool {
	departed := t.State == status.Departed && t.Reason != names.DepartureNotProven
	return departed || t.Deleting
}

func (f *Fleet) addTenants(reports []*v1alpha1.TenantReport, outdated []report.Outdated) {
	byID := map[string]Tenant{}
	for _, r := range reports {
		if r.Status.Tenant == "" { // it has just been created, and has no status yet
			continue
		}
		// After a change of vms.namespace, a tenant has two reports for a moment.
		t := f.newTenant(r)
		if other, found := byID[t.ID]; !found || other.Stale {
			byID[t.ID] = t
		}
		for _, namesake := range r.Status.Namesakes {
			if _, found := byID[namesake]; !found {
				byID[namesake] = newNamesake(namesake, t, r.Namespace)
			}
		}
	}
	for _, o := range outdated {
		t := byID[o.Tenant]
		t.ID, t.Shard, t.Replica = o.Tenant, o.Shard, f.Shards[o.Shard].Replica
		t.State, t.Reason, t.Message = o.State, o.Reason, o.Message
		t.Stale, t.StateIsCurrent, t.Connected = true, true, false
		if o.Cause != "" {
			t.Message = strings.TrimPrefix(t.Message+"; its TenantReport cannot be written: "+o.Cause, "; ")
		}
		byID[o.Tenant] = t
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		f.Tenants = append(f.Tenants, byID[id])
	}
}

func (f *Fleet) newTenant(r *v1alpha1.TenantReport) Tenant {
	in, content := f.ShardOf(r.Namespace), r.Status
	t := Tenant{
		ID:         content.Tenant,
		State:      status.State(content.State),
		Reason:     names.Reason(content.Reason),
		Message:    content.Message,
		Deleting:   content.Deleting,
		Shard:      in.Index,
		Replica:    in.Replica,
		Stale:      in.Problem != "" || content.Replica != in.Replica,
		Served:     int(content.Services.Served),
		Pending:    int(content.Services.Pending),
		Refused:    int(content.Services.Refused),
		Dark:       int(content.Services.Dark),
		VMs:        int(content.VMs.Total),
		CheckedVMs: int(content.VMs.Checked),
		HeldVMs:    content.VMs.Held,
		Services:   servicesOf(content.Details),
	}
	t.StateIsCurrent = !t.Stale
	if content.Throttled && t.Reason == "" {
		t.Reason, t.Message = names.Throttled, report.ThrottledMessage
	}
	if t.Stale && in.Problem == "" {
		t.Message = cmp.Or(t.Message, "the shard's owner has not written this report; "+
			"if --namespaces no longer has "+r.Namespace+", delete the TenantReport")
	}
	switch {
	case content.Connected && t.Stale:
		t.LastSync = in.lastServed.UTC().Truncate(time.Second)
	case content.Connected:
		t.Connected, t.LastSync = true, f.Time
	case content.LastSyncTime != nil:
		t.LastSync = content.LastSyncTime.UTC()
	}
	return t
}

// newNamesake returns a tenant that has no report of its own, because an older one has its name.
func newNamesake(id string, older Tenant, namespace string) Tenant {
	refused := status.Namesake(id, namespace)
	return Tenant{
		ID: id, State: refused.State, Reason: refused.Reason, Message: refused.Message,
		Shard: older.Shard, Replica: older.Replica, Stale: older.Stale, StateIsCurrent: older.StateIsCurrent,
	}
}

func servicesOf(details *v1alpha1.ServiceDetails) *status.Services {
	if details == nil {
		return nil
	}
	causeOf := func(c v1alpha1.Cause) desired.Cause {
		return desired.Cause{Reason: names.Reason(c.Reason), Message: c.Message}
	}
	services := &status.Services{Omitted: int(details.Omitted)}
	for _, s := range details.Services {
		service := status.Service{Name: s.Name, Twin: s.Twin, Omitted: int(s.Omitted)}
		for _, problem := range s.Problems {
			service.Problems = append(service.Problems, causeOf(problem))
		}
		for _, left := range s.LeftOut {
			skip := sliceplan.Skip{Node: left.Node, VM: left.VM, Cause: causeOf(left.Cause)}
			service.LeftOut = append(service.LeftOut, skip)
		}
		services.Items = append(services.Items, service)
	}
	return services
}
