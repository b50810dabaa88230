package controller

import (
	"time"

	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/report"
	"github.com/kvfleet/kvfleet/pkg/internal/shard"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// throttleMemory is how long a tenant is shown as throttled after it last had to wait.
const throttleMemory = 30 * time.Second

// Rows returns the status of the tenants of a term, or of all if term is nil.
func (c *Controllers) Rows(term *shard.Term) []report.Tenant {
	byHome := c.Fleet.Rows(term)
	c.mu.Lock()
	for home, d := range c.departures {
		if _, announced := byHome[home]; d.term.Context().Err() != nil {
			delete(c.departures, home)
		} else if !announced && (term == nil || d.term == term) {
			byHome[home] = report.Tenant{ID: d.id.String(), State: report.Departed, Reason: d.why.Reason, Message: d.why.Message}
		}
	}
	c.mu.Unlock()

	rows := make([]report.Tenant, 0, len(byHome))
	for home, row := range byHome {
		if s := c.sessionOf(home); s != nil {
			s.count(&row)
		} else {
			c.countTwins(home, &row)
		}
		rows = append(rows, row)
	}
	return rows
}

func (s *session) count(row *report.Tenant) {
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
func (c *Controllers) countTwins(home tenant.ID, row *report.Tenant) {
	for _, twin := range c.Infra.Twins(home) {
		if len(twin.Status.LoadBalancer.Ingress) > 0 {
			row.Served++
		} else {
			row.Pending++
		}
	}
}
