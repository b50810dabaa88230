package controller

import (
	"time"

	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/shard"
	"github.com/kvfleet/kvfleet/pkg/internal/status"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// throttleMemory is how long a tenant is shown as throttled after it last had to wait.
const throttleMemory = 30 * time.Second

// Rows returns the status of the tenants of a term, or of all if term is nil.
func (c *Controllers) Rows(term *shard.Term) []status.Tenant {
	byTenant := c.Fleet.Rows(term)
	c.mu.Lock()
	for infraID, d := range c.departures {
		if _, announced := byTenant[infraID]; d.term.Context().Err() != nil {
			delete(c.departures, infraID)
		} else if !announced && (term == nil || d.term == term) {
			byTenant[infraID] = status.Tenant{ID: d.id.String(), State: status.Departed, Reason: d.why.Reason, Message: d.why.Message}
		}
	}
	c.mu.Unlock()

	rows := make([]status.Tenant, 0, len(byTenant))
	for infraID, row := range byTenant {
		if s := c.sessionOf(infraID); s != nil {
			s.count(&row)
		} else {
			c.countTwins(infraID, &row)
		}
		rows = append(rows, row)
	}
	return rows
}

func (s *session) count(row *status.Tenant) {
	last := s.throttled.Load()
	row.Throttled = last != nil && time.Since(*last) < throttleMemory
	s.verdicts.each(func(_ table.Key, v verdict) {
		switch v.Ready.Reason {
		case names.Served:
			row.Served++
		case names.AddressPending, names.AllocationFailed, names.InfraQuotaExceeded, names.InfraError:
			row.Pending++
		default:
			row.Refused++
		}
		for reason, count := range v.Skipped {
			if row.Skipped == nil {
				row.Skipped = map[names.Reason]int{}
			}
			row.Skipped[reason] += count
		}
	})
}

// countTwins goes by the infra cluster alone, for a tenant that is not engaged.
func (c *Controllers) countTwins(infraID tenant.ID, row *status.Tenant) {
	for _, twin := range c.Infra.Twins(infraID) {
		if len(twin.Status.LoadBalancer.Ingress) > 0 {
			row.Served++
		} else {
			row.Pending++
		}
	}
}
