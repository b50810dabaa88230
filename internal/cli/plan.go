package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/selection"
	"github.com/kvfleet/kvfleet/internal/cli/takeover"
	"github.com/kvfleet/kvfleet/internal/desired"
)

func newPlan(shared *sharedFlags) *cobra.Command {
	cmd := newMoveCommand(shared, &cobra.Command{
		Use:   "plan" + moveArgs,
		Short: "Show what taking tenants over from cloud-provider-kubevirt would change",
		Long: "Show what taking tenants over from cloud-provider-kubevirt would change, and write nothing.\n" +
			"Several tenants get a line each. Exits with 2 if something can hurt.",
		Example: "  kvfleet plan team-a/shop\n  kvfleet plan -A",
	})
	cmd.registerCore()
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if cmd.several() {
			return cmd.withSelection(args, func(ctx context.Context, s *selection.Selection) error {
				return cmd.showPlans(takeover.ReadPlans(ctx, s))
			})
		}
		return cmd.with(func(ctx context.Context, c *fleetclient.Client) error {
			id, err := cmd.tenantID(c, args[0])
			if err != nil {
				return err
			}
			plan, err := takeover.ReadPlan(ctx, c, id)
			if err != nil {
				return err
			}
			plan.Unseen = append(plan.Unseen, cmd.assumed...)
			return cmd.show(plan, plan.Risks() > 0, func(p printer) { p.plan(plan) })
		})
	}
	return cmd.Command
}

// showPlans fails if a tenant is missing, since the other plans would look like the whole answer.
func (cmd *moveCommand) showPlans(plans takeover.Plans) error {
	for i := range plans.Tenants {
		plans.Tenants[i].Unseen = append(plans.Tenants[i].Unseen, cmd.assumed...)
	}
	err := cmd.show(plans, plans.Summary.Risky > 0, func(p printer) { p.plans(plans) })
	shown := err == nil || errors.Is(err, errFinding)
	if shown && plans.Summary.Skipped > 0 {
		return fmt.Errorf("%s could not be planned", count(plans.Summary.Skipped, "tenant"))
	}
	return err
}

func (p printer) plans(plans takeover.Plans) {
	rows := []row{{bold, []string{"TENANT", "CHANGES", "RISKS", "AWAITED"}}}
	var risks []row
	var unseen []string
	for _, plan := range plans.Tenants {
		t, changes := normal, 0
		for _, step := range plan.Steps {
			changes += len(step.Changes)
			for _, risk := range step.Risks {
				t = bad
				risks = append(risks, row{bad, []string{plan.Tenant, step.Subject, string(risk.Reason), risk.Message}})
			}
		}
		var awaited []string
		for _, obstacle := range plan.Awaited {
			awaited = append(awaited, string(obstacle.Reason))
		}
		rows = append(rows, row{t, []string{
			plan.Tenant, strconv.Itoa(changes), strconv.Itoa(plan.Risks()), cmp.Or(strings.Join(awaited, ", "), "-"),
		}})
		unseen = append(unseen, plan.Unseen...)
	}
	p.table("", rows)
	p.section("Risks", risks)
	p.skipped(plans.Skipped)
	p.list("Not seen", normal, slices.Compact(slices.Sorted(slices.Values(unseen))))
	s := plans.Summary
	p.blank()
	p.linef(bold, "%s: %d safe, %d with a risk, %d skipped. `kvfleet plan TENANT` shows the changes.",
		count(s.Safe+s.Risky+s.Skipped, "tenant"), s.Safe, s.Risky, s.Skipped)
}

func (p printer) plan(plan takeover.Plan) {
	p.linef(normal, "Taking over %s", plan.Tenant)
	changes := 0
	for _, step := range plan.Steps {
		p.blank()
		p.linef(bold, "%s", step.Subject)
		for i, change := range step.Changes {
			if i == 0 || change.Object != step.Changes[i-1].Object {
				p.linef(normal, "  %s", change.Object)
			}
			p.linef(normal, "    %s: %s", change.Field, change.Transition())
		}
		labelled := func(label string) func(desired.Cause) []string {
			return func(c desired.Cause) []string { return append([]string{label}, findingCells(c)...) }
		}
		risks, notes := rowsOf(step.Risks, bad, labelled("RISK")), rowsOf(step.Notes, warning, labelled("note"))
		p.table("  ", append(risks, notes...))
		changes += len(step.Changes)
	}
	p.list("Neighbours, which must be taken over with it", normal, plan.Neighbours)
	p.section("Awaited", rowsOf(plan.Awaited, normal, findingCells))
	p.list("Not seen", normal, plan.Unseen)
	summaryTone := good
	if plan.Risks() > 0 {
		summaryTone = bad
	}
	p.blank()
	p.linef(summaryTone, "%s, %s. Services and Nodes that stay as they are: %d.",
		count(plan.Risks(), "risk"), count(changes, "change"), plan.Unchanged)
}
