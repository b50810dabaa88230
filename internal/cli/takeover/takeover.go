// Package takeover moves tenants from cloud-provider-kubevirt to kvfleet: it plans what would change,
// opts the tenants in, and waits for the controller.
package takeover

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/cli/selection"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Progress is how far the takeover of a tenant has come. Scripts read its JSON, so fields may be
// added but not changed.
type Progress struct {
	Tenant string       `json:"tenant"`
	Served bool         `json:"served"`
	Reason names.Reason `json:"reason,omitempty"`
	// Awaited says what keeps kvfleet from serving it.
	Awaited string `json:"awaited,omitempty"`
}

// Run opts the tenants in, and returns once the controller has answered. With untilServed it goes on
// until all are served or ctx ends. The answer comes from the reports, so no tenant need be in reach.
func Run(ctx context.Context, s *selection.Selection, untilServed bool) (progress []Progress, err error) {
	if err := s.SetTakeover(ctx, names.OptIn); err != nil {
		return nil, err
	}
	annotated := time.Now()
	err = wait.PollUntilContextCancel(ctx, selection.PollInterval, true, func(ctx context.Context) (bool, error) {
		fleet, unseen, err := s.ReadFleet(ctx)
		if err != nil {
			return false, err
		}
		progress = []Progress{}
		allServed, allAnswered := true, true
		for _, t := range s.Selected {
			one, answered := progressOf(t.ID, fleet.Tenant(t.ID), unseen)
			progress = append(progress, one)
			allServed = allServed && one.Served
			allAnswered = allAnswered && answered
		}
		if untilServed {
			return allServed, nil
		}
		return allAnswered || time.Since(annotated) > selection.ReportDelay, nil
	})
	if ctx.Err() != nil && progress != nil {
		err = nil // the progress says what was still awaited
	}
	return progress, err
}

// progressOf also returns whether the report already reflects the opt-in, or never will.
func progressOf(id tenant.ID, report *fleetstatus.Tenant, unseen error) (p Progress, answered bool) {
	p.Tenant = id.String()
	switch {
	case unseen != nil:
		p.Awaited = unseen.Error()
		return p, true
	case report == nil:
		p.Awaited = "no replica has reported it; check the controller's --namespaces and --cluster-selector"
	case !report.StateIsCurrent:
		p.Awaited = fmt.Sprintf("no live replica reports on its shard %d", report.Shard)
	case report.State == status.HandedBack, report.Reason == names.NotOptedIn:
		p.Awaited = "the controller has not seen the annotation"
	case report.State == status.Engaged:
		p.Served = true
		return p, true
	default:
		p.Reason, p.Awaited = report.Reason, cmp.Or(report.Message, "its state is "+string(report.State))
		return p, report.State != status.Connecting
	}
	return p, false
}
