// Package handback stops kvfleet from serving tenants, and leaves their twins as cloud-provider-kubevirt
// (KCCM) needs to find them.
package handback

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kvfleet/kvfleet/internal/cli/cleanup"
	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/selection"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

// Options say how Run goes about it.
type Options struct {
	// Local is the shape for Local twins, or empty for the one that they had.
	Local Shape
	// LoseAddresses goes on although served or reserved addresses would be lost.
	LoseAddresses bool
	DryRun        bool
}

// ErrWouldLoseAddresses comes with results that name the addresses. Nothing has been written.
var ErrWouldLoseAddresses = errors.New("the handback would lose addresses")

// handback is one run of the command.
type handback struct {
	*selection.Selection
	options Options
}

// Run hands the selected tenants back. It can be interrupted at any point, and run again.
func Run(ctx context.Context, s *selection.Selection, options Options) ([]Result, error) {
	h := handback{s, options}
	if err := whyBlind(s.Fleet, s.FleetUnseen); err != nil {
		return nil, err
	}
	results := make([]Result, len(s.Selected))
	errs := selection.Each(s.Selected, func(i int, t *fleetclient.Tenant) (err error) {
		if results[i], err = h.check(ctx, t); err != nil {
			return fmt.Errorf("%s: %w", t.ID, err)
		}
		return nil
	})
	if err := selection.FirstError(errs); err != nil {
		return nil, err
	}
	if !options.LoseAddresses && slices.ContainsFunc(results, Result.needsConsent) {
		return results, ErrWouldLoseAddresses
	}
	if options.DryRun {
		return results, nil
	}

	if err := s.SetTakeover(ctx, names.HandBack); err != nil {
		return nil, err
	}
	if err := h.awaitLastWrite(ctx); err != nil {
		return nil, fmt.Errorf("no twin is changed yet, since kvfleet may still write: %w", err)
	}
	errs = selection.Each(s.Selected, func(i int, t *fleetclient.Tenant) (err error) {
		if results[i], err = h.restore(ctx, t); err != nil {
			return fmt.Errorf("%s still gets its traffic, but nothing keeps its endpoints "+
				"until handback is run to its end, or takeover: %w", t.ID, err)
		}
		if err := h.clearConditions(ctx, t); err != nil {
			results[i].Warnings = append(results[i].Warnings, "the tenant's Services may keep stale kvfleet.io/ "+
				"conditions, which harm no traffic; run handback again with --tenant-kubeconfig to remove them: "+
				err.Error())
		}
		return nil
	})
	if err := selection.FirstError(errs); err != nil {
		return nil, err
	}
	return results, nil
}

// check finds, before anything is written, what would make the handback wrong.
func (h handback) check(ctx context.Context, t *fleetclient.Tenant) (Result, error) {
	ctx, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	reader, err := h.newReader(ctx, t)
	if err != nil {
		return Result{}, err
	}
	own, others, err := reader.read(ctx)
	if err != nil {
		return Result{}, err
	}

	result := own.result()
	report := h.Fleet.Tenant(t.ID)
	if len(own.twins) == 0 && report != nil && !report.Stale && report.Served > 0 {
		return result, fmt.Errorf("the controller reports load balancers, but the namespace %s has none "+
			"of the tenant's; pass the controller's --config", result.Namespace)
	}
	if moved := own.movedBySelector(); len(moved) > 0 {
		return result, fmt.Errorf("a selector would move the address that %s share; choose --local=slices",
			text.List(moved, 5))
	}
	var exposed []string
	for _, other := range others {
		origin, _ := names.OriginOf(other.Service)
		if origin.InfraID == t.InfraID {
			return result, fmt.Errorf("its twins are kept by --instance=%s", other.Labels[names.InstanceLabel])
		}
		if !h.Includes(origin.InfraID) && len(other.managedBy(names.SliceManager)) > 0 {
			exposed = append(exposed, origin.InfraID.Name)
		}
	}
	if result.EnableEPSController && len(exposed) > 0 {
		slices.Sort(exposed)
		return result, fmt.Errorf("KCCM's slice controller would also rewrite the slices of %s, which kvfleet "+
			"serves in the same namespace; hand back --all, or choose --local=selector",
			text.List(slices.Compact(exposed), 5))
	}
	return result, nil
}

// clearConditions removes the conditions, which nobody would keep true. The finalizer stays: it is KCCM's too.
func (h handback) clearConditions(ctx context.Context, t *fleetclient.Tenant) error {
	conn, err := h.Connect(ctx, t)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, service := range conn.Services.All() {
		if len(service.Conditions) == 0 {
			continue
		}
		if err := cleanup.ClearStatus(ctx, conn.GetClient(), service, false); err != nil {
			return err
		}
	}
	return nil
}
