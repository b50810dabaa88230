package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/internal/cli/addressbook"
	"github.com/kvfleet/kvfleet/internal/cli/handback"
	"github.com/kvfleet/kvfleet/internal/cli/selection"
)

// handedBack is the JSON of handback.
type handedBack struct {
	Tenants []handback.Result   `json:"tenants"`
	Skipped []selection.Skipped `json:"skipped"`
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
			"kvfleet's marks. No twin is ever without endpoints, and it is safe to run again. If served or\n" +
			"reserved addresses would be lost, it names them, writes nothing and exits with 2. Parked\n" +
			"addresses are released.",
		Example: "  kvfleet handback team-a/shop --dry-run\n  kvfleet handback --all -n team-a",
	})
	cmd.registerTenant()
	var options handback.Options
	shapes := []string{string(handback.Selector), string(handback.Slices)}
	local := cmd.Flags().String("local", "",
		"`shape` for Local Services: selector, or slices for enableEPSController (default: as before the takeover)")
	completeFlag(cmd.Command, "local", shapes...)
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "show the outcome and write nothing")
	cmd.Flags().BoolVar(&options.LoseAddresses, "lose-addresses", false,
		"go on although cloud-provider-kubevirt will not keep the reserved and inherited addresses")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *local != "" && !slices.Contains(shapes, *local) {
			return fmt.Errorf("--local %q: want selector or slices", *local)
		}
		options.Local = handback.Shape(*local)
		return nil
	}
	cmd.RunE = cmd.writing(func(ctx context.Context, s *selection.Selection) error {
		results, err := handback.Run(ctx, s, options)
		stopped := errors.Is(err, handback.ErrWouldLoseAddresses)
		if err != nil && !stopped {
			return err
		}
		all := handedBack{Tenants: results, Skipped: s.Skipped, Stopped: stopped}
		all.Summary.Tenants, all.Summary.Skipped = len(results), len(all.Skipped)
		for _, result := range results {
			all.Summary.Twins += len(result.Twins)
			all.Summary.Warnings += len(result.Warnings)
		}
		return cmd.show(all, stopped || len(all.Skipped) > 0, func(p printer) {
			if stopped {
				p.notHandedBack(results)
			} else {
				cmd.printHandedBack(p, all, options.DryRun)
			}
		})
	})
	return cmd.Command
}

func (p printer) notHandedBack(results []handback.Result) {
	p.linef(bad, "Nothing is handed back: cloud-provider-kubevirt knows a twin only by its Service's UID. "+
		"--lose-addresses goes on all the same.")
	for _, result := range results {
		p.lost(result)
	}
}

func (cmd *moveCommand) printHandedBack(p printer, all handedBack, dryRun bool) {
	for i, result := range all.Tenants {
		if i > 0 {
			p.blank()
		}
		p.handedBack(result, dryRun)
	}
	p.list("Not seen", normal, cmd.assumed)
	p.skipped(all.Skipped)
	if cmd.several() {
		s := all.Summary
		p.blank()
		p.linef(bold, "%s with %s: %s, %d skipped",
			count(s.Tenants, "tenant"), count(s.Twins, "twin"), count(s.Warnings, "warning"), s.Skipped)
	}
}

func (p printer) handedBack(r handback.Result, dryRun bool) {
	if dryRun {
		p.linef(normal, "%s would be handed back (dry run)", r.Tenant)
	} else {
		p.linef(good, "%s is handed back", r.Tenant)
	}
	cells := func(t handback.Shaped) []string { return []string{t.Service, t.Twin, string(t.Shape)} }
	p.table("  ", rowsOf(r.Twins, normal, cells))
	title := "Start its cloud-provider-kubevirt with --cluster-name=" + r.ClusterName + ", and this in its cloud config"
	p.list(title, normal, []string{
		"namespace: " + r.Namespace,
		"loadBalancer:",
		fmt.Sprint("  enableEPSController: ", r.EnableEPSController),
		fmt.Sprint("  selectorless: ", r.Selectorless),
	})
	p.lost(r)
	p.list("Warnings", warning, r.Warnings)
}

func (p printer) lost(r handback.Result) {
	cells := func(e addressbook.Entry) []string { return []string{addressesOf(e), e.Service, handback.Fate(e)} }
	p.section("Addresses that "+r.Tenant+" loses", rowsOf(r.Lost, warning, cells))
}
