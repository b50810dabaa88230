package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/internal/cli/addressbook"
	"github.com/kvfleet/kvfleet/internal/cli/handover"
)

// handedBack is the JSON of handback.
type handedBack struct {
	Tenants []handover.Result  `json:"tenants"`
	Skipped []handover.Skipped `json:"skipped"`
	// Stopped says that nothing was written, since addresses would be lost.
	Stopped bool `json:"stopped"`
	Summary struct {
		Tenants  int `json:"tenants"`
		Twins    int `json:"twins"`
		Warnings int `json:"warnings"`
		Skipped  int `json:"skipped"`
	} `json:"summary"`
}

func newHandback(shared *sharedFlags) *cobra.Command {
	cmd := newMoveCommand(shared, &cobra.Command{
		Use:   "handback" + moveArgs,
		Short: "Stop serving tenants, and leave them as cloud-provider-kubevirt needs them",
		Long: "Stop serving tenants, restore selectors or slices in cloud-provider-kubevirt's shape, and remove\n" +
			"kvfleet's marks. No traffic is cut, and it is safe to run again. If parked or inherited addresses\n" +
			"would be lost, it names them, writes nothing and exits with 2.",
		Example: "  kvfleet handback team-a/shop --dry-run\n  kvfleet handback --all -n team-a",
	})
	cmd.registerTenant()
	shapes := []string{string(handover.Selector), string(handover.Slices)}
	local := cmd.Flags().String("local", "", "`shape` for Local Services: selector, or slices for enableEPSController (default: as before the takeover)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("local", cobra.FixedCompletions(shapes, cobra.ShellCompDirectiveNoFileComp)))
	dryRun := cmd.Flags().Bool("dry-run", false, "show the outcome and write nothing")
	lose := cmd.Flags().Bool("lose-addresses", false, "go on although cloud-provider-kubevirt will not keep the parked and inherited addresses")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *local != "" && !slices.Contains(shapes, *local) {
			return fmt.Errorf("--local %q: want selector or slices", *local)
		}
		return nil
	}
	cmd.RunE = cmd.writing(func(ctx context.Context, selection *handover.Selection, args []string) error {
		results, err := selection.HandBack(ctx, handover.HandBackOptions{Local: handover.Shape(*local), LoseAddresses: *lose, DryRun: *dryRun})
		stopped := errors.Is(err, handover.ErrWouldLoseAddresses)
		if err != nil && !stopped {
			return err
		}
		all := handedBack{Tenants: results, Skipped: selection.Skipped, Stopped: stopped}
		sum := &all.Summary
		sum.Tenants, sum.Skipped = len(results), len(all.Skipped)
		for _, result := range results {
			sum.Twins, sum.Warnings = sum.Twins+len(result.Twins), sum.Warnings+len(result.Warnings)
		}
		return cmd.show(all, sum.Skipped > 0 || stopped, func(p printer) {
			if stopped {
				p.linef(bad, "Nothing is handed back: cloud-provider-kubevirt knows a twin only by its Service's UID. --lose-addresses goes on all the same.")
				for _, result := range results {
					p.lost(result)
				}
				return
			}
			for i, result := range results {
				if i > 0 {
					p.blank()
				}
				p.handedBack(result, *dryRun)
			}
			p.list("Not seen", normal, cmd.assumed)
			p.skipped(all.Skipped)
			if cmd.several(args) {
				p.blank()
				p.linef(bold, "%s with %s: %s, %d skipped", count(sum.Tenants, "tenant"), count(sum.Twins, "twin"), count(sum.Warnings, "warning"), sum.Skipped)
			}
		})
	})
	return cmd.Command
}

func (p printer) handedBack(r handover.Result, dryRun bool) {
	if dryRun {
		p.linef(normal, "%s would be handed back (dry run)", r.Tenant)
	} else {
		p.linef(good, "%s is handed back", r.Tenant)
	}
	p.table("  ", rowsOf(r.Twins, normal, func(t handover.Shaped) []string { return []string{t.Service, t.Twin, string(t.Shape)} }))
	p.list("Start its cloud-provider-kubevirt with --cluster-name="+r.ClusterName+", and this in its cloud config", normal, []string{
		"namespace: " + r.Namespace,
		"loadBalancer:",
		fmt.Sprint("  enableEPSController: ", r.EnableEPSController),
		fmt.Sprint("  selectorless: ", r.Selectorless),
	})
	p.lost(r)
	p.list("Warnings", warning, r.Warnings)
}

func (p printer) lost(r handover.Result) {
	p.section("Addresses that "+r.Tenant+" loses", rowsOf(r.Lost, warning, func(e addressbook.Entry) []string { return []string{addressesOf(e), e.Service, handover.Fate(e)} }))
}
