package status

import (
	"cmp"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Fleet is what `kvfleet status` prints. Scripts read its JSON, so fields may be added but not changed.
type Fleet struct {
	Instance       string `json:"instance"`
	LeaseNamespace string `json:"leaseNamespace"`
	// Time is the infra API server's, when the Leases were read.
	Time     time.Time `json:"time"`
	Replicas []Replica `json:"replicas"`
	// Shards are those of the count in force, by index.
	Shards  []Shard          `json:"shards"`
	Tenants []ReportedTenant `json:"tenants"`
	// ConfigProblems come from the published settings. NewFleet leaves them to its caller.
	ConfigProblems []settings.Problem `json:"configProblems,omitempty"`
}

// Replica is a live `kvfleet run`.
type Replica struct {
	ID string `json:"id"`
	// ShardCount is its --shards. It serves nothing while another count is in force.
	ShardCount int `json:"shardCount"`
}

// Shard is one share of the namespaces.
type Shard struct {
	Index int `json:"index"`
	// Replica is empty if no live replica holds the shard.
	Replica string `json:"replica,omitempty"`
	// Problem says why its tenants' rows are stale or missing.
	Problem string `json:"problem,omitempty"`
	// Restored is when its owner saw the infra or management cluster's resource versions go back, if lately.
	Restored time.Time `json:"restored,omitzero"`
}

// ReportedTenant is a row of a report, with what the other Leases say of its shard.
type ReportedTenant struct {
	ID      string       `json:"id"`
	State   State        `json:"state"`
	Reason  names.Reason `json:"reason,omitempty"`
	Message string       `json:"message,omitempty"`
	Shard   int          `json:"shard"`
	Replica string       `json:"replica,omitempty"`
	// Stale is set when the shard has no live owner, or its owner has not reported or cannot watch the infra cluster.
	Stale     bool      `json:"stale"`
	Connected bool      `json:"connected"`
	LastSync  time.Time `json:"lastSync,omitzero"`
	Served    int       `json:"served"`
	Pending   int       `json:"pending"`
	Refused   int       `json:"refused"`
	// Services is nil if the report says nothing of single Services.
	Services *Services `json:"-"`
}

// Troubled reports whether an operator should look at the tenant.
func (t ReportedTenant) Troubled() bool {
	return t.Stale || t.State == Unreachable || t.State == Refused || slices.Contains(faults, problem{t.State, t.Reason})
}

// Troubled reports whether an operator should look at the settings, a shard or a tenant.
func (f *Fleet) Troubled() bool {
	return len(f.ConfigProblems) > 0 || f.AnyShardTroubled() || slices.ContainsFunc(f.Tenants, ReportedTenant.Troubled)
}

// Tenant returns the tenant's row, or nil.
func (f *Fleet) Tenant(id tenant.ID) *ReportedTenant {
	if i := slices.IndexFunc(f.Tenants, func(t ReportedTenant) bool { return t.ID == id.String() }); i >= 0 {
		return &f.Tenants[i]
	}
	return nil
}

// IDs returns the tenants that have a row.
func (f *Fleet) IDs() (ids []tenant.ID) {
	for _, row := range f.Tenants {
		if id, err := tenant.ParseID(row.ID); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// AnyShardTroubled reports whether some tenants' rows may be stale or missing.
func (f *Fleet) AnyShardTroubled() bool {
	return slices.ContainsFunc(f.Shards, func(s Shard) bool { return s.Problem != "" })
}

// ShardOf returns the shard of the tenants whose VMs are in the namespace. With no Leases it has no owner.
func (f *Fleet) ShardOf(namespace string) Shard {
	if len(f.Shards) == 0 {
		return Shard{Problem: unowned}
	}
	return f.Shards[leases.Layout{Count: len(f.Shards)}.Of(namespace)]
}

const (
	unowned    = "no live owner"
	unreported = "no current report from its owner"
	unreadable = "a report that cannot be read"
	// maxShards keeps a wrong label from being taken for a size.
	maxShards = 1 << 12
)

type roleLease struct {
	leases.Lease
	object *coordinationv1.Lease
	live   bool
}

// NewFleet sums up the Leases of one installation as of now.
func NewFleet(listed []coordinationv1.Lease, now time.Time) *Fleet {
	byRole := map[leases.Role][]roleLease{}
	for i := range listed {
		if read := leases.Read(&listed[i]); read.Count > 0 && read.Count <= maxShards && read.Index >= 0 && read.Index < read.Count {
			live := read.Holder != "" && now.Sub(read.Renewed) <= leases.Duration
			byRole[read.Role] = append(byRole[read.Role], roleLease{read, &listed[i], live})
		}
	}
	f := &Fleet{Time: now, Replicas: []Replica{}, Shards: []Shard{}, Tenants: []ReportedTenant{}}
	for _, member := range byRole[leases.Membership] {
		if member.live {
			f.Replicas = append(f.Replicas, Replica{ID: member.Replica(), ShardCount: member.Count})
		}
	}
	slices.SortFunc(f.Replicas, func(a, b Replica) int { return cmp.Compare(a.ID, b.ID) })

	count := countInForce(byRole)
	for index := range count {
		f.Shards = append(f.Shards, Shard{Index: index, Problem: unowned})
	}
	owners := map[int]roleLease{}
	for _, owner := range byRole[leases.Ownership] {
		if owner.live && owner.Count == count {
			owners[owner.Index], f.Shards[owner.Index] = owner, Shard{Index: owner.Index, Replica: owner.Replica(), Problem: unreported}
		}
	}
	f.addReports(byRole[leases.Report], owners)
	return f
}

// countInForce follows the replicas' own rule: the count of the oldest one that lives. With none
// alive it is the count last used.
func countInForce(byRole map[leases.Role][]roleLease) int {
	if members := slices.DeleteFunc(slices.Clone(byRole[leases.Membership]), func(l roleLease) bool { return !l.live }); len(members) > 0 {
		return slices.MinFunc(members, func(a, b roleLease) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Holder, b.Holder)) }).Count
	}
	if all := slices.Concat(byRole[leases.Ownership], byRole[leases.Report], byRole[leases.Membership]); len(all) > 0 {
		return slices.MaxFunc(all, func(a, b roleLease) int { return a.Renewed.Compare(b.Renewed) }).Count
	}
	return 0
}

// addReports takes each tenant from the newest report that has it. A report of another shard count
// stands in only for shards that have not reported yet.
func (f *Fleet) addReports(reports []roleLease, owners map[int]roleLease) {
	slices.SortFunc(reports, func(a, b roleLease) int { return b.Renewed.Compare(a.Renewed) })
	seen := map[string]bool{}
	for _, r := range reports {
		inForce := r.Count == len(f.Shards)
		rows, err := Decode(r.object)
		if owner, owned := owners[r.Index]; inForce && owned {
			switch {
			case err != nil:
				f.Shards[r.Index].Problem = unreadable
			case f.isCurrent(r, owner):
				f.Shards[r.Index].Problem = ""
				f.Shards[r.Index].readWatches(r.object)
			}
		}
		for _, row := range rows {
			namespace, _, _ := strings.Cut(row.ID, "/")
			in := f.ShardOf(namespace)
			if inForce {
				in = f.Shards[r.Index]
			}
			if !seen[row.ID] && (inForce || in.Problem != "") {
				seen[row.ID] = true
				f.Tenants = append(f.Tenants, f.newTenant(row, in, r.Renewed))
			}
		}
	}
	slices.SortFunc(f.Tenants, func(a, b ReportedTenant) int { return cmp.Compare(a.ID, b.ID) })
}

func (f *Fleet) isCurrent(r, owner roleLease) bool {
	acquired := owner.object.Spec.AcquireTime
	return r.Holder == owner.Replica() && f.Time.Sub(r.Renewed) <= 2*Heartbeat && (acquired == nil || !r.Renewed.Before(acquired.Time))
}

func (f *Fleet) newTenant(row Tenant, in Shard, reported time.Time) ReportedTenant {
	t := ReportedTenant{
		ID: row.ID, State: row.State, Reason: row.Reason, Message: row.Message, Shard: in.Index, Replica: in.Replica,
		Stale: in.Problem != "", LastSync: row.LastSync.UTC(), Served: row.Served, Pending: row.Pending, Refused: row.Refused, Services: row.Services,
	}
	if row.Throttled && t.Reason == "" {
		t.Reason, t.Message = names.Throttled, "it causes more writes than limits.writesPerSecond allows, so its changes are delayed"
	}
	switch {
	case row.Connected && t.Stale:
		t.LastSync = reported.UTC().Truncate(time.Second)
	case row.Connected:
		t.Connected, t.LastSync = true, f.Time
	}
	return t
}
