package cli

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/handover"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// fleetTimeout is the default --timeout of a command that visits every tenant.
const fleetTimeout = 10 * time.Minute

// moveCommand is plan, takeover or handback, which take tenants, a namespace or the fleet.
type moveCommand struct {
	*clientCommand
	all, fleet bool
}

const moveArgs = " (TENANT... | --all -n NAMESPACE | -A)"

func newMoveCommand(shared *sharedFlags, base *cobra.Command) *moveCommand {
	cmd := &moveCommand{clientCommand: newClientCommand(shared, time.Minute, base)}
	cmd.Flags().BoolVar(&cmd.all, "all", false, "every tenant in the namespace of -n")
	cmd.Flags().BoolVarP(&cmd.fleet, "all-namespaces", "A", false, "every tenant of the fleet; the default --timeout is then "+fleetTimeout.String())
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case cmd.fleet && (len(args) > 0 || cmd.namespace != ""):
			return errors.New("-A takes no tenant and no -n")
		case !cmd.fleet && !cmd.all:
			return wantArgs(1, math.MaxInt)(base, args)
		case !cmd.fleet && (len(args) > 0 || cmd.namespace == ""):
			return errors.New("--all takes no tenant, and needs -n NAMESPACE; -A is the whole fleet")
		}
		return nil
	}
	return cmd
}

// several reports whether the command line can stand for more than one tenant.
func (cmd *moveCommand) several(args []string) bool { return cmd.all || cmd.fleet || len(args) > 1 }

// withSelection runs work on the tenants that the command line names.
func (cmd *moveCommand) withSelection(args []string, work func(context.Context, *handover.Selection) error) error {
	if cmd.tenantKubeconfig != "" && cmd.several(args) {
		return errors.New("--tenant-kubeconfig leads to one tenant, so name only that one")
	}
	if cmd.fleet && !cmd.Flags().Changed("timeout") {
		cmd.timeout = fleetTimeout
	}
	return cmd.with(func(ctx context.Context, c *fleetclient.Client) error {
		ids, err := cmd.tenantIDs(c, args)
		if err != nil {
			return err
		}
		if cmd.all && !cmd.fleet {
			ids = []tenant.ID{{Namespace: cmd.namespace}}
		}
		selection, err := handover.Select(ctx, c, ids, cmd.logf)
		if err != nil {
			return err
		}
		return work(ctx, selection)
	})
}

// writing makes a RunE of work that writes, and so must not take every Cluster for the fleet.
func (cmd *moveCommand) writing(work func(ctx context.Context, selection *handover.Selection, args []string) error) runFunc {
	return func(_ *cobra.Command, args []string) error {
		return cmd.withSelection(args, func(ctx context.Context, selection *handover.Selection) error {
			if err := selection.RequireFleet(); err != nil && cmd.fleet {
				return err
			}
			return work(ctx, selection, args)
		})
	}
}

func (cmd *clientCommand) logf(format string, args ...any) {
	newPrinter(cmd.ErrOrStderr()).linef(normal, format, args...)
}

func (p printer) skipped(skipped []handover.Skipped) {
	p.section("Skipped", rowsOf(skipped, bad, func(s handover.Skipped) []string { return []string{s.Tenant, s.Why} }))
}
