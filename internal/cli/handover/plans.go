package handover

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Plans is the answer of `kvfleet plan` for several tenants.
type Plans struct {
	Tenants []Plan `json:"tenants"`
	// Skipped are the tenants that could not be planned.
	Skipped []Skipped   `json:"skipped"`
	Summary PlanSummary `json:"summary"`
}

// PlanSummary counts tenants.
type PlanSummary struct {
	Safe    int `json:"safe"`
	Risky   int `json:"risky"`
	Skipped int `json:"skipped"`
}

// Plan plans the takeover of each tenant. One that cannot be read is skipped, and the others go on.
func (s *Selection) Plan(ctx context.Context) Plans {
	all := Plans{Tenants: []Plan{}}
	for i, result := range s.plan(ctx, s.tenants) {
		switch {
		case result.err != nil:
			s.skip(s.tenants[i], result.err.Error())
			continue
		case result.Risks() > 0:
			all.Summary.Risky++
		default:
			all.Summary.Safe++
		}
		all.Tenants = append(all.Tenants, result.Plan)
	}
	all.Skipped, all.Summary.Skipped = s.Skipped, len(s.Skipped)
	return all
}

type planned struct {
	Plan
	err error
}

// plan reads each infra namespace once, and holds it and a tenant no longer than it needs them.
func (s *Selection) plan(ctx context.Context, tenants fleetclient.Tenants) []planned {
	results, byNamespace := make([]planned, len(tenants)), map[string][]int{}
	for i, t := range tenants {
		byNamespace[t.InfraID.Namespace] = append(byNamespace[t.InfraID.Namespace], i)
	}
	each(slices.Sorted(maps.Keys(byNamespace)), func(_ int, namespace string) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		cache, err := s.Watch(ctx, namespace)
		each(byNamespace[namespace], func(_, i int) error {
			if results[i].err = err; err == nil {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				r := &fleetclient.Reading{Found: tenants[i], Others: s.known}
				s.Reach(ctx, r, cache)
				results[i].Plan, results[i].err = planOf(r)
			}
			return nil
		})
		return nil
	})
	return results
}

// DropUnsafe skips each tenant whose plan has a risk or cannot be made, and its neighbours: they would
// wait for it, or their opt-in would release it. It keeps those that kvfleet already serves.
func (s *Selection) DropUnsafe(ctx context.Context) {
	candidates := slices.DeleteFunc(slices.Clone(s.tenants), s.served)
	plans, neighbours := s.plan(ctx, candidates), s.unservedNeighbours(candidates)
	config := s.TenantConfig
	s.TenantConfig = nil // it leads to the named tenant, not to its neighbours
	plans = append(plans, s.plan(ctx, neighbours)...)
	s.TenantConfig = config
	unsafe := whyUnsafe(slices.Concat(candidates, neighbours), plans)
	s.tenants = slices.DeleteFunc(s.tenants, func(t *fleetclient.Tenant) bool {
		if why := unsafe[t.ID]; why != "" {
			s.skip(t, why)
		}
		return unsafe[t.ID] != ""
	})
}

func (s *Selection) served(t *fleetclient.Tenant) bool {
	row := s.Fleet.Tenant(t.ID)
	return row != nil && !row.Stale && row.State == status.Engaged
}

// unservedNeighbours returns the fleet's tenants that are not selected and would move with one of these.
func (s *Selection) unservedNeighbours(tenants fleetclient.Tenants) (neighbours fleetclient.Tenants) {
	namespaces := map[string]bool{}
	for _, t := range tenants {
		namespaces[t.InfraID.Namespace] = true
	}
	for _, t := range s.known {
		ofFleet := s.FleetUnseen != nil || s.Fleet.Tenant(t.ID) != nil
		if namespaces[t.InfraID.Namespace] && ofFleet && t.Invalid == "" && !s.includes(t.InfraID) && !s.served(t) {
			neighbours = append(neighbours, t)
		}
	}
	return neighbours
}

func whyUnsafe(tenants fleetclient.Tenants, plans []planned) map[tenant.ID]string {
	why, blockers := map[tenant.ID]string{}, map[string]tenant.ID{}
	for i, t := range tenants {
		switch plan := plans[i]; {
		case plan.err != nil:
			why[t.ID], blockers[t.InfraID.Namespace] = plan.err.Error(), t.ID
		case plan.Risks() > 0:
			why[t.ID] = fmt.Sprintf("its plan has the risks %s; see `kvfleet plan %s`", text.List(plan.RiskReasons(), 5), t.ID)
			blockers[t.InfraID.Namespace] = t.ID
		}
	}
	for _, t := range tenants {
		if blocker, blocked := blockers[t.InfraID.Namespace]; blocked && why[t.ID] == "" {
			why[t.ID] = fmt.Sprintf("the tenants of a namespace are taken over together, and %s is not known to be safe; see `kvfleet plan %[1]s`", blocker)
		}
	}
	return why
}
