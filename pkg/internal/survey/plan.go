package survey

import (
	"context"
	"fmt"

	"github.com/kvfleet/kvfleet/pkg/internal/fleet"
	"github.com/kvfleet/kvfleet/pkg/internal/inspect"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Plan says what taking the tenant over would do. Unlike Explain it cannot do without the tenant:
// a plan with no Services in it would look harmless.
func (s *Site) Plan(ctx context.Context, id tenant.ID) (inspect.Plan, error) {
	shot, err := s.snapshot(ctx, id)
	if err != nil {
		return inspect.Plan{}, err
	} else if shot.conn == nil {
		return inspect.Plan{}, fmt.Errorf("a plan needs the tenant %s (--tenant-kubeconfig gives another way in): %w", id, shot.unreached)
	}
	namespace, lease := shot.InfraID().Namespace, shot.conn.KCCMLease()
	candidate := inspect.Candidate{
		Tenant: shot.Tenant.Tenant, NamespaceTwins: shot.Infra.TwinsIn(namespace), VMIs: shot.Infra.VMIsIn(namespace), HasLease: lease != nil,
	}
	for _, service := range shot.conn.Services.All() {
		if service.WantsTwin(shot.Policy.Services.TenantClass) {
			candidate.Views = append(candidate.Views, shot.viewFor(service))
		}
	}
	plan := inspect.PlanTakeover(candidate)
	plan.Awaited, plan.Unseen = append(plan.Awaited, shot.awaited(lease)...), append(plan.Unseen, shot.unseen...)
	if shot.directory == nil {
		plan.Unseen = append(plan.Unseen, "the tenant's neighbours and its opt-in: the Clusters and Secrets cannot be read")
		return plan, nil
	}
	for _, neighbour := range shot.directory.In(namespace) {
		if neighbour.ID != id {
			plan.Neighbours = append(plan.Neighbours, neighbour.ID.String())
		}
	}
	return plan, nil
}

// awaited lists every obstacle, where the controller names only the first.
func (shot *snapshot) awaited(lease *remote.Lease) (awaited []inspect.Finding) {
	listing := *shot.listing
	if listing.Paused {
		awaited = append(awaited, inspect.Finding{Reason: inspect.Paused, Message: "the Cluster is paused"})
	}
	if listing.Takeover == names.HandBack || fleet.Standby(&listing, lease).Reason == names.NotOptedIn {
		awaited = append(awaited, inspect.Finding{Reason: names.NotOptedIn, Message: "run `kvfleet takeover " + listing.ID.String() + "`"})
	}
	listing.Takeover = names.OptIn
	if why := fleet.Standby(&listing, lease); why.Exists() {
		awaited = append(awaited, inspect.Finding(why))
	}
	return awaited
}
