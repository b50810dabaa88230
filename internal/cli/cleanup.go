package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/internal/cli/cleanup"
	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/selection"
)

func newCleanup(shared *sharedFlags) *cobra.Command {
	cmd := newClientCommand(shared, fleetTimeout, &cobra.Command{
		Use:   "cleanup",
		Short: "Remove the finalizers, conditions, reports and Leases that a stopped kvfleet leaves behind",
		Long: "Remove kvfleet's finalizer and conditions from every tenant's Services, and then its TenantReports\n" +
			"and Leases. Scale kvfleet to 0 first. The load balancers stay, with their addresses and last\n" +
			"endpoints, unless --delete-twins is given. Exits with 2 if a tenant could not be cleaned; run it\n" +
			"again then.",
		Example: "  kvfleet cleanup --dry-run\n  kvfleet cleanup",
		Args:    cobra.NoArgs,
	})
	var options cleanup.Options
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cobra.CheckErr(cmd.Flags().MarkHidden("namespace"))
	cmd.Flags().BoolVar(&options.DeleteTwins, "delete-twins", false,
		"also delete the load balancers, which ends their traffic and frees their addresses")
	cmd.Flags().BoolVar(&options.IgnoreUnreachable, "ignore-unreachable", false,
		"finish even if some tenants cannot be cleaned")
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "count what would be removed, and write nothing")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if cmd.namespace != "" {
			return errors.New("cleanup is for the whole installation, and takes no -n")
		}
		return nil
	}
	cmd.RunE = cmd.connected(func(ctx context.Context, c *fleetclient.Client, _ []string) error {
		s, err := selection.New(ctx, c, nil, cmd.logf)
		if err != nil {
			return err
		}
		if err := s.RequireFleet(); err != nil {
			return err
		}
		done, err := cleanup.Run(ctx, s, options)
		if err != nil {
			return err
		}
		unfinished := len(done.Skipped) > 0 && !options.IgnoreUnreachable
		return cmd.show(done, unfinished, func(p printer) { p.cleaned(done, options.DryRun, unfinished) })
	})
	return cmd.Command
}

func (p printer) cleaned(done cleanup.Result, dryRun, unfinished bool) {
	cleaned := "Cleaned %s in the tenants. Deleted %s, %s and %s."
	kept := "Kept %s with address and last endpoints. Nothing follows their pods or migrations any more."
	if dryRun {
		p.linef(warning, "Dry run: nothing is written.")
		cleaned = "Would clean %s in the tenants. Would delete %s, %s and %s."
		kept = "Would keep %s with address and last endpoints. Nothing would follow their pods or migrations."
	}
	p.linef(normal, cleaned, count(done.Services, "Service"),
		count(done.TwinsDeleted, "twin"), count(done.Reports, "report"), count(done.Leases, "Lease"))
	if done.TwinsKept > 0 {
		p.linef(warning, kept, count(done.TwinsKept, "twin"))
	}
	p.skipped(done.Skipped)
	if unfinished {
		p.blank()
		p.linef(bad, "The Leases and twins stay. "+
			"Run cleanup again once these tenants answer, or with --ignore-unreachable.")
	}
}
