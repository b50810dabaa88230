package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/text"
)

// HandBackOptions say how HandBack goes about it.
type HandBackOptions struct {
	// Local is the shape for Local twins, or empty for the one that they had.
	Local Shape
	// LoseAddresses goes on although there are parked or inherited twins.
	LoseAddresses bool
	DryRun        bool
}

// HandBack stops kvfleet's writes for the tenants and leaves their twins as KCCM needs them. It can be run
// again at any point.
func (s *Selection) HandBack(ctx context.Context, options HandBackOptions) (results []Result, err error) {
	if err := unreadable(s.FleetUnseen); err != nil {
		return nil, err
	}
	results = make([]Result, len(s.tenants))
	if err := firstOf(each(s.tenants, func(i int, t *fleetclient.Tenant) (err error) {
		if results[i], err = s.check(ctx, t, options.Local); err != nil {
			return fmt.Errorf("%s: %w", t.ID, err)
		}
		return nil
	})); err != nil {
		return nil, err
	}
	if !options.LoseAddresses && slices.ContainsFunc(results, func(r Result) bool { return len(r.Lost) > 0 }) {
		return results, ErrWouldLoseAddresses
	}
	if options.DryRun {
		return results, nil
	}
	if err := s.annotate(ctx, names.HandBack); err != nil {
		return nil, err
	}
	if err := s.awaitLastWrite(ctx); err != nil {
		return nil, fmt.Errorf("no twin is changed yet, since kvfleet may still write: %w", err)
	}
	if err := firstOf(each(s.tenants, func(i int, t *fleetclient.Tenant) (err error) {
		lost, err := s.lose(ctx, t, options.LoseAddresses)
		if err == nil {
			results[i], err = s.restore(ctx, t, options.Local)
		}
		if results[i].Lost = lost; err != nil {
			return fmt.Errorf("%s still gets its traffic, but nothing keeps its endpoints until handback is run to its end, or takeover: %w", t.ID, err)
		}
		return nil
	})); err != nil {
		return nil, err
	}
	for i, err := range each(s.tenants, func(_ int, t *fleetclient.Tenant) error { return s.clearConditions(ctx, t) }) {
		if err != nil {
			results[i].Warnings = append(results[i].Warnings,
				"the tenant's Services may keep stale kvfleet.io/ conditions, which harm no traffic; run handback again with --tenant-kubeconfig to remove them: "+err.Error())
		}
	}
	return results, nil
}

// check finds, before anything is written, what would make the handback wrong.
func (s *Selection) check(ctx context.Context, t *fleetclient.Tenant, local Shape) (Result, error) {
	h, others, err := s.read(ctx, t)
	if err != nil {
		return Result{}, err
	}
	result := h.result(local)
	if row := s.Fleet.Tenant(t.ID); len(h.twins) == 0 && row != nil && !row.Stale && row.Served > 0 {
		return result, fmt.Errorf("the controller reports load balancers, but the namespace %s has none of the tenant's; pass the controller's --config", result.Namespace)
	}
	if moved := h.movedBySelector(cmp.Or(local, h.localShape())); len(moved) > 0 {
		return result, fmt.Errorf("a selector would move the address that %s share; choose --local=slices", text.List(moved, 5))
	}
	var exposed []string
	for _, other := range others {
		origin, _ := names.OriginOf(other.Service)
		if origin.InfraID == t.InfraID {
			return result, fmt.Errorf("its twins are kept by --instance=%s", other.Labels[names.InstanceLabel])
		} else if !s.includes(origin.InfraID) && len(other.managedBy(names.SliceManager)) > 0 {
			exposed = append(exposed, origin.InfraID.Name)
		}
	}
	if result.EnableEPSController && len(exposed) > 0 {
		return result, fmt.Errorf("KCCM's slice controller would also rewrite the slices of %s, which kvfleet serves in the same namespace; hand back --all, or choose --local=selector",
			text.List(slices.Compact(slices.Sorted(slices.Values(exposed))), 5))
	}
	return result, nil
}

// read returns the tenant's twins, live, and the other twins of their namespace.
func (s *Selection) read(ctx context.Context, t *fleetclient.Tenant) (h tenantTwins, others []twin, err error) {
	h.Tenant = desired.Tenant{Installation: s.Installation, ID: t.ID, Policy: t.Policy}
	services, err := s.ListHeld(ctx, t.InfraID.Namespace)
	if err != nil {
		return h, nil, err
	}
	written, err := s.ListSlices(ctx, t.InfraID.Namespace)
	if err != nil {
		return h, nil, err
	}
	byTwin := map[string][]*discoveryv1.EndpointSlice{}
	for i := range written {
		name := infra.TwinOf(&written[i])
		byTwin[name] = append(byTwin[name], &written[i])
	}
	for _, service := range services {
		switch found := (twin{service, byTwin[service.Name]}); {
		case h.Keeps(service):
			h.twins = append(h.twins, found)
		case h.Parks(service):
			h.parked = append(h.parked, service)
		case !names.IsParked(service):
			others = append(others, found)
		}
	}
	return h, others, nil
}

func (s *Selection) awaitLastWrite(ctx context.Context) error {
	annotated, writing := time.Now(), errors.New("the Leases were not read")
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		fleet, unseen, err := s.ReadFleet(ctx)
		if err := cmp.Or(err, unreadable(unseen)); err != nil {
			return false, err
		}
		for _, t := range s.tenants {
			if owner := fleet.ShardOf(t.InfraID.Namespace); !stoppedWriting(fleet.Tenant(t.ID), owner, time.Since(annotated)) {
				writing = fmt.Errorf("%s has not reported that it let go of %s", owner.Replica, t.ID)
				return false, nil
			}
		}
		return true, nil
	})
	if err != nil && ctx.Err() != nil {
		return writing
	}
	return err
}

// stoppedWriting reports whether the controller has stopped writing for a tenant. A replica that takes the
// shard later sees the annotation first.
func stoppedWriting(row *fleetstatus.Tenant, owner fleetstatus.Shard, waited time.Duration) bool {
	switch {
	case row != nil && row.Replica == "", row == nil && owner.Replica == "":
		return true
	case row == nil: // the shard's owner does not serve the tenant, or is about to report it
		return owner.Problem == "" && waited > reportDelay
	default:
		return row.StateIsCurrent && row.State == status.HandedBack
	}
}

// restore is level-triggered like the controller, so a write that was still under way is put right too.
func (s *Selection) restore(ctx context.Context, t *fleetclient.Tenant, local Shape) (result Result, err error) {
	var waiting []string
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		h, _, err := s.read(ctx, t)
		if err != nil {
			return false, err
		}
		var writes []write
		writes, waiting = h.next(cmp.Or(local, h.localShape()))
		for _, w := range writes {
			if err := s.apply(ctx, w); err != nil && !kube.Raced(err) {
				return false, err
			}
		}
		result = h.result(local)
		return len(writes)+len(waiting) == 0, nil
	})
	if err != nil && ctx.Err() != nil && len(waiting) > 0 {
		err = fmt.Errorf("the selector of %s finds no ready launcher Pod; check vms.labels and vms.workerLabels", text.List(waiting, 5))
	}
	return result, err
}

func (s *Selection) apply(ctx context.Context, w write) (err error) {
	switch after := w.after.(type) {
	case nil:
		err = s.Infra.Delete(ctx, w.before, client.Preconditions{ResourceVersion: new(w.before.GetResourceVersion())})
	case *corev1.Service:
		err = s.Infra.Patch(ctx, after, client.MergeFromWithOptions(w.before, client.MergeFromWithOptimisticLock{}))
	default:
		err = s.Infra.Update(ctx, after)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", w.what, w.before.GetName(), err)
	}
	return nil
}

// clearConditions removes conditions that nobody would keep true. The finalizer stays: it is KCCM's too.
func (s *Selection) clearConditions(ctx context.Context, t *fleetclient.Tenant) error {
	conn, err := s.Connect(ctx, t)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, service := range conn.Services.All() {
		if len(service.Conditions) > 0 {
			if err := clearStatus(ctx, conn.GetClient(), service, false); err != nil {
				return err
			}
		}
	}
	return nil
}
