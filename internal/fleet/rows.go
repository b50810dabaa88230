package fleet

import (
	"time"

	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/shard"
)

// throttleMemory is how long a tenant is shown as throttled after it last had to wait.
const throttleMemory = 30 * time.Second

// Rows returns the status of the tenants of one shard, or of all if owned is nil. It changes nothing.
func (f *Fleet) Rows(owned *shard.Ownership) (rows []status.Tenant) {
	for _, t := range f.Tenants() {
		if owned != nil && t.shard != owned {
			continue
		}
		row, spec := *t.row.Load(), t.Spec()
		if t.Departed() {
			departure := t.Departure.Load()
			if departure == nil {
				continue
			}
			row = status.Tenant{ID: row.ID, State: status.Departed, Reason: departure.Why.Reason, Message: departure.Why.Message}
		} else {
			row.Object, row.Deleting = spec.Object, spec.Entry.Deleting
			for _, other := range f.Directory.Namesakes(spec.Entry) {
				namesake := status.Namesake(other.ID.String(), t.InfraID.Namespace)
				namesake.Object, namesake.Since = other.Object, row.Since
				row.Namesakes = append(row.Namesakes, namesake)
			}
		}
		row.InfraID = t.InfraID
		if t.Conn() != nil {
			t.countVerdicts(&row)
		} else {
			t.countTwins(&row)
		}
		t.noteHiddenFaults(&row)
		t.reportServices(&row)
		rows = append(rows, row)
	}
	return rows
}

func (t *Tenant) countVerdicts(row *status.Tenant) {
	last, contested := t.throttled.Load(), t.contests.active()
	row.Throttled = last != nil && time.Since(*last) < throttleMemory
	for _, v := range t.Verdicts.All {
		switch v.Ready.Reason {
		case names.Served:
			row.Served++
		case names.AddressPending, names.AwaitingUpgrade, names.AllocationFailed, names.InfraQuotaExceeded, names.InfraError:
			row.Pending++
		case names.ServedElsewhere: // it is not kvfleet's to count
		default:
			row.Refused++
		}
		contested = contested || v.Ready.Reason == names.Contested
		for reason, count := range v.Skipped {
			if row.Skipped == nil {
				row.Skipped = map[names.Reason]int{}
			}
			row.Skipped[reason] += count
		}
	}
	if contested && row.Reason == "" {
		row.Reason, row.Message = names.Contested, "another controller or installation serves some of the tenant's objects too; their Events say which"
	}
	if why := t.InfraSnapshot().NoVMs(); why.Exists() && row.Reason == "" {
		row.Reason, row.Message = why.Reason, why.Message
	}
}

// countTwins goes by the infra cluster alone, for a tenant that is not engaged.
func (t *Tenant) countTwins(row *status.Tenant) {
	for _, twin := range t.fleet.Infra.Twins(t.InfraID) {
		if len(twin.Status.LoadBalancer.Ingress) > 0 {
			row.Served++
		} else {
			row.Pending++
		}
	}
}
