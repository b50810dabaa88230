package cli

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/fleetclient"
	"github.com/kvfleet/kvfleet/pkg/internal/handover"
)

func newPlan(shared *sharedFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan TENANT",
		Short: "Show what taking a tenant over from cloud-provider-kubevirt would change",
		Long: "Show what taking a tenant over from cloud-provider-kubevirt would change, and write nothing.\n" +
			"Exits with 2 if something can hurt.",
		Example: "  kvfleet plan team-a/shop --config config.yaml",
		Args:    wantArgs(1, 1),
	}
	f, output := newClientFlags(shared, cmd, time.Minute), new(format)
	f.registerCore(cmd)
	output.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return f.with(cmd, func(ctx context.Context, c *fleetclient.Client) error {
			id, err := f.tenantID(c, args[0])
			if err != nil {
				return err
			}
			plan, err := handover.ReadPlan(ctx, c, id)
			if err != nil {
				return err
			}
			plan.Unseen = append(plan.Unseen, f.assumptions()...)
			return output.show(cmd.OutOrStdout(), plan, plan.Risks() > 0, func(p printer) { p.plan(plan) })
		})
	}
	return cmd
}

func (p printer) plan(plan handover.Plan) {
	p.linef(normal, "Taking over %s", plan.Tenant)
	changes := 0
	for _, step := range plan.Steps {
		p.linef(normal, "")
		p.linef(bold, "%s", step.Subject)
		for i, change := range step.Changes {
			if i == 0 || change.Object != step.Changes[i-1].Object {
				p.linef(normal, "  %s", change.Object)
			}
			p.linef(normal, "    %s: %s", change.Field, transition(change))
		}
		labelled := func(label string) func(desired.Finding) []string {
			return func(f desired.Finding) []string { return append([]string{label}, findingCells(f)...) }
		}
		p.table("  ", slices.Concat(rowsOf(step.Risks, bad, labelled("RISK")), rowsOf(step.Notes, warning, labelled("note"))))
		changes += len(step.Changes)
	}
	p.section("Neighbours, which must be taken over with it", rowsOf(plan.Neighbours, normal, oneCell))
	p.section("Awaited", rowsOf(plan.Awaited, normal, findingCells))
	p.section("Not seen", rowsOf(plan.Unseen, normal, oneCell))
	verdict := good
	if plan.Risks() > 0 {
		verdict = bad
	}
	p.linef(normal, "")
	p.linef(verdict, "%s, %s. Services and Nodes that stay as they are: %d.", count(plan.Risks(), "risk"), count(changes, "change"), plan.Unchanged)
}
