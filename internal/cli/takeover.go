package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/internal/cli/selection"
	"github.com/kvfleet/kvfleet/internal/cli/takeover"
)

// takenOver is the JSON of takeover.
type takenOver struct {
	Tenants []takeover.Progress `json:"tenants"`
	Skipped []selection.Skipped `json:"skipped"`
	Summary struct {
		Served  int `json:"served"`
		Waiting int `json:"waiting"`
		Skipped int `json:"skipped"`
	} `json:"summary"`
}

func newTakeover(shared *sharedFlags) *cobra.Command {
	cmd := newMoveCommand(shared, &cobra.Command{
		Use:   "takeover" + moveArgs,
		Short: "Let kvfleet take tenants over from cloud-provider-kubevirt",
		Long: "Opt tenants in, and say what kvfleet still waits for. It starts on a tenant once the\n" +
			"cloud-provider-kubevirt of every tenant in the namespace has stopped. See plan first.\n" +
			"Exits with 2 if it skipped a tenant, or if --wait ran out.",
		Example: "  kvfleet takeover team-a/shop\n" +
			"  kvfleet takeover --all -n team-a --wait\n" +
			"  kvfleet takeover -A --if-safe",
	})
	cmd.registerCore()
	wait := cmd.Flags().Bool("wait", false,
		"wait until the tenants are served, and exit with 2 if one is not by --timeout")
	ifSafe := cmd.Flags().Bool("if-safe", false,
		"plan each tenant first, and skip those with a risk, with the neighbours that must move with them")
	cmd.RunE = cmd.writing(func(ctx context.Context, s *selection.Selection) (err error) {
		if *ifSafe {
			if len(cmd.assumed) > 0 {
				return fmt.Errorf("--if-safe cannot judge by assumed settings. Not seen: %s",
					strings.Join(cmd.assumed, "; "))
			}
			takeover.DropUnsafe(ctx, s)
		}
		result := takenOver{Skipped: s.Skipped}
		if result.Tenants, err = takeover.Run(ctx, s, *wait); err != nil {
			return err
		}
		for _, t := range result.Tenants {
			if t.Served {
				result.Summary.Served++
			}
		}
		result.Summary.Waiting = len(result.Tenants) - result.Summary.Served
		result.Summary.Skipped = len(result.Skipped)
		waitRanOut := *wait && result.Summary.Waiting > 0
		troubled := waitRanOut || len(result.Skipped) > 0
		return cmd.show(result, troubled, func(p printer) { p.takenOver(result, cmd.several()) })
	})
	return cmd.Command
}

func (p printer) takenOver(result takenOver, withSummary bool) {
	for _, t := range result.Tenants {
		if t.Served {
			p.linef(good, "%s is served by kvfleet", t.Tenant)
		} else {
			p.linef(warning, "%s is not served yet: %s", t.Tenant, t.Awaited)
		}
	}
	p.skipped(result.Skipped)
	if withSummary {
		s := result.Summary
		p.blank()
		p.linef(bold, "%s: %d served, %d waiting, %d skipped",
			count(s.Served+s.Waiting+s.Skipped, "tenant"), s.Served, s.Waiting, s.Skipped)
	}
}
