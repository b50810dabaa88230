package command

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/pkg/internal/handover"
	"github.com/kvfleet/kvfleet/pkg/internal/survey"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// moveFlags are those of takeover and handback.
type moveFlags struct {
	*clientFlags
	output format
	all    bool
}

// moved is the JSON of both commands.
type moved[T any] struct {
	Tenants []T `json:"tenants"`
}

func newMoveFlags(shared *sharedFlags, cmd *cobra.Command) *moveFlags {
	f := &moveFlags{clientFlags: newClientFlags(shared, cmd, time.Minute)}
	f.output.register(cmd)
	cmd.Flags().BoolVar(&f.all, "all", false, "every tenant in the namespace of -n")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case !f.all:
			return wantArgs(1, math.MaxInt)(cmd, args)
		case len(args) > 0 || f.namespace == "":
			return errors.New("--all takes no tenant, and needs -n NAMESPACE")
		}
		return nil
	}
	return f
}

func (f *moveFlags) move(cmd *cobra.Command, args []string, work func(context.Context, *handover.Move) error) error {
	return f.with(cmd, func(ctx context.Context, site *survey.Site) error {
		ids, err := f.tenantIDs(site, args)
		if err != nil {
			return err
		}
		if f.all {
			ids = []tenant.ID{{Namespace: f.namespace}}
		}
		move, err := handover.NewMove(ctx, site, ids)
		if err != nil {
			return err
		}
		move.Progress = func(format string, args ...any) { newPrinter(cmd.ErrOrStderr()).linef(normal, format, args...) }
		return work(ctx, move)
	})
}

func newTakeover(shared *sharedFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "takeover (TENANT... | --all -n NAMESPACE)",
		Short: "Let kvfleet take tenants over from cloud-provider-kubevirt",
		Long: "Opt tenants in, and say what kvfleet still waits for. It starts on a tenant once the\n" +
			"cloud-provider-kubevirt of every tenant in the namespace has stopped. See plan first.",
		Example: "  kvfleet takeover team-a/shop\n  kvfleet takeover --all -n team-a --wait",
	}
	f := newMoveFlags(shared, cmd)
	wait := cmd.Flags().Bool("wait", false, "wait until the tenants are served, and exit with 2 if one is not by --timeout")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return f.move(cmd, args, func(ctx context.Context, move *handover.Move) error {
			standings, err := move.TakeOver(ctx, *wait)
			if err != nil {
				return err
			}
			late := *wait && slices.ContainsFunc(standings, func(s handover.Standing) bool { return !s.Served })
			return f.output.show(cmd.OutOrStdout(), moved[handover.Standing]{standings}, late, func(p printer) {
				for _, s := range standings {
					if s.Served {
						p.linef(good, "%s is served by kvfleet", s.Tenant)
					} else {
						p.linef(warning, "%s is not served yet: %s", s.Tenant, s.Awaited)
					}
				}
			})
		})
	}
	return cmd
}

func newHandback(shared *sharedFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "handback (TENANT... | --all -n NAMESPACE)",
		Short: "Stop serving tenants, and leave them as cloud-provider-kubevirt needs them",
		Long: "Stop serving tenants, restore selectors or slices in cloud-provider-kubevirt's shape, and remove\n" +
			"kvfleet's marks. No address changes and no traffic is cut. It is safe to run again.",
		Example: "  kvfleet handback team-a/shop --dry-run\n  kvfleet handback --all -n team-a",
	}
	f := newMoveFlags(shared, cmd)
	f.registerTenant(cmd)
	shapes := []string{string(handover.Selector), string(handover.Slices)}
	local := cmd.Flags().String("local", "", "`shape` for Local Services: selector, or slices for enableEPSController (default: as before the takeover)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("local", cobra.FixedCompletions(shapes, cobra.ShellCompDirectiveNoFileComp)))
	dryRun := cmd.Flags().Bool("dry-run", false, "show the outcome and write nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *local != "" && !slices.Contains(shapes, *local) {
			return fmt.Errorf("--local %q: want selector or slices", *local)
		}
		return f.move(cmd, args, func(ctx context.Context, move *handover.Move) error {
			if f.tenantKubeconfig != "" && (f.all || len(args) > 1) {
				return errors.New("--tenant-kubeconfig leads to one tenant, so name only that one")
			}
			results, err := move.HandBack(ctx, handover.Shape(*local), *dryRun)
			if err != nil {
				return err
			}
			return f.output.show(cmd.OutOrStdout(), moved[handover.Result]{results}, false, func(p printer) {
				for i, result := range results {
					if i > 0 {
						p.linef(normal, "")
					}
					p.handedBack(result, *dryRun)
				}
				p.section("Not seen", rowsOf(f.assumptions(), normal, oneCell))
			})
		})
	}
	return cmd
}

func (p printer) handedBack(r handover.Result, dryRun bool) {
	if dryRun {
		p.linef(normal, "%s would be handed back (dry run)", r.Tenant)
	} else {
		p.linef(good, "%s is handed back", r.Tenant)
	}
	p.table("  ", rowsOf(r.Twins, normal, func(t handover.Shaped) []string { return []string{t.Service, t.Twin, string(t.Shape)} }))
	p.section("Start its cloud-provider-kubevirt with --cluster-name="+r.ClusterName+", and this in its cloud config", rowsOf([]string{
		"namespace: " + r.Namespace,
		"loadBalancer:",
		fmt.Sprint("  enableEPSController: ", r.EnableEPSController),
		fmt.Sprint("  selectorless: ", r.Selectorless),
	}, normal, oneCell))
	p.section("Warnings", rowsOf(r.Warnings, warning, oneCell))
}
