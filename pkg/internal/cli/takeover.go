package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/pkg/internal/handover"
)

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
			progress, err := move.TakeOver(ctx, *wait)
			if err != nil {
				return err
			}
			late := *wait && slices.ContainsFunc(progress, func(s handover.Progress) bool { return !s.Served })
			return f.output.show(cmd.OutOrStdout(), moved[handover.Progress]{progress}, late, func(p printer) {
				for _, s := range progress {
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
