package takeover

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/selection"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Plans is the answer of `kvfleet plan` for several tenants.
type Plans struct {
	Tenants []Plan `json:"tenants"`
	// Skipped are the tenants that could not be planned.
	Skipped []selection.Skipped `json:"skipped"`
	Summary PlanSummary         `json:"summary"`
}

// PlanSummary counts tenants.
type PlanSummary struct {
	Safe    int `json:"safe"`
	Risky   int `json:"risky"`
	Skipped int `json:"skipped"`
}

// ReadPlans plans the takeover of each tenant. One that cannot be read is skipped, and the others go on.
func ReadPlans(ctx context.Context, s *selection.Selection) Plans {
	all := Plans{Tenants: []Plan{}}
	for i, result := range planEach(ctx, s, s.Selected) {
		switch {
		case result.err != nil:
			s.Skip(s.Selected[i], result.err.Error())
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

// planned is a tenant's plan, or why there is none.
type planned struct {
	Plan
	err error
}

// planEach reads each infra namespace once. It watches a namespace or a tenant no longer than it needs to.
func planEach(ctx context.Context, s *selection.Selection, tenants fleetclient.Tenants) []planned {
	results, byNamespace := make([]planned, len(tenants)), map[string][]int{}
	for i, t := range tenants {
		byNamespace[t.InfraID.Namespace] = append(byNamespace[t.InfraID.Namespace], i)
	}
	selection.Each(slices.Sorted(maps.Keys(byNamespace)), func(_ int, namespace string) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		cache, err := s.Watch(ctx, namespace)
		selection.Each(byNamespace[namespace], func(_, i int) error {
			if err != nil {
				results[i].err = err
				return nil
			}
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			r := &fleetclient.Reading{Found: tenants[i], Others: s.Known}
			s.Reach(ctx, r, cache)
			results[i].Plan, results[i].err = planOf(ctx, r)
			return nil
		})
		return nil
	})
	return results
}

// DropUnsafe skips each tenant whose plan has a risk or cannot be made. It also skips that tenant's
// neighbours, because the tenants of a namespace move together. It keeps those that kvfleet already serves.
func DropUnsafe(ctx context.Context, s *selection.Selection) {
	candidates := slices.DeleteFunc(slices.Clone(s.Selected), func(t *fleetclient.Tenant) bool { return served(s, t) })
	plans, neighbours := planEach(ctx, s, candidates), unservedNeighbours(s, candidates)

	config := s.TenantConfig
	s.TenantConfig = nil // it leads to the named tenant, not to its neighbours
	plans = append(plans, planEach(ctx, s, neighbours)...)
	s.TenantConfig = config

	unsafe := whyUnsafe(slices.Concat(candidates, neighbours), plans)
	var safe fleetclient.Tenants
	for _, t := range s.Selected {
		if why, found := unsafe[t.ID]; found {
			s.Skip(t, why)
		} else {
			safe = append(safe, t)
		}
	}
	s.Selected = safe
}

func served(s *selection.Selection, t *fleetclient.Tenant) bool {
	report := s.Fleet.Tenant(t.ID)
	return report != nil && report.StateIsCurrent && report.State == status.Engaged
}

// unservedNeighbours returns the fleet's tenants that are not selected and would move with one of these.
func unservedNeighbours(s *selection.Selection, tenants fleetclient.Tenants) (neighbours fleetclient.Tenants) {
	namespaces := map[string]bool{}
	for _, t := range tenants {
		namespaces[t.InfraID.Namespace] = true
	}
	for _, t := range s.Known {
		ofFleet := s.FleetUnseen != nil || s.Fleet.Tenant(t.ID) != nil
		if namespaces[t.InfraID.Namespace] && ofFleet && t.Invalid == "" && !s.Includes(t.InfraID) && !served(s, t) {
			neighbours = append(neighbours, t)
		}
	}
	return neighbours
}

func whyUnsafe(tenants fleetclient.Tenants, plans []planned) map[tenant.ID]string {
	why, blockerIn := map[tenant.ID]string{}, map[string]tenant.ID{}
	for i, t := range tenants {
		switch plan := plans[i]; {
		case plan.err != nil:
			why[t.ID] = plan.err.Error()
		case plan.Risks() > 0:
			reasons := text.List(plan.RiskReasons(), 5)
			why[t.ID] = fmt.Sprintf("its plan has the risks %s; see `kvfleet plan %s`", reasons, t.ID)
		default:
			continue
		}
		blockerIn[t.InfraID.Namespace] = t.ID
	}
	for _, t := range tenants {
		blocker, blocked := blockerIn[t.InfraID.Namespace]
		if blocked && why[t.ID] == "" {
			why[t.ID] = fmt.Sprintf("the tenants of a namespace are taken over together, "+
				"and %s is not known to be safe; see `kvfleet plan %[1]s`", blocker)
		}
	}
	return why
}
