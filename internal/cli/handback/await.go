package handback

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/cli/selection"
	"github.com/kvfleet/kvfleet/internal/status"
)

// whyBlind returns why the command cannot see whether the controller still writes, or nil. With no
// Leases or no live replica it needs no report.
func whyBlind(fleet *fleetstatus.Fleet, unseen error) error {
	if errors.Is(unseen, fleetclient.ErrNoFleet) {
		return nil
	}
	if !errors.Is(unseen, fleetclient.ErrNoReportCRD) {
		return unseen
	}
	if len(fleet.Replicas) == 0 {
		return nil
	}
	return fmt.Errorf("%w; or stop kvfleet first", unseen)
}

// awaitLastWrite returns once the controller has stopped writing for all selected tenants.
func (h handback) awaitLastWrite(ctx context.Context) error {
	annotated, writing := time.Now(), errors.New("the Leases were not read")
	err := wait.PollUntilContextCancel(ctx, selection.PollInterval, true, func(ctx context.Context) (bool, error) {
		fleet, unseen, err := h.ReadFleet(ctx)
		if err != nil {
			return false, err
		}
		if err := whyBlind(fleet, unseen); err != nil {
			return false, err
		}
		for _, t := range h.Selected {
			owner := fleet.ShardOf(t.InfraID.Namespace)
			if !stoppedWriting(fleet.Tenant(t.ID), owner, time.Since(annotated)) {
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
// shard later sees the annotation first. report may be nil.
func stoppedWriting(report *fleetstatus.Tenant, shard fleetstatus.Shard, waited time.Duration) bool {
	switch {
	case shard.Replica == "":
		return true
	case report == nil: // the shard's owner does not serve the tenant, or is about to report it
		return shard.Problem == "" && waited > selection.ReportDelay
	default:
		return report.StateIsCurrent && report.State == status.HandedBack
	}
}
