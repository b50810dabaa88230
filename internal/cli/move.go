package cli

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/selection"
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
	cmd.takesTenants = true
	cmd.Flags().BoolVar(&cmd.all, "all", false, "every tenant in the namespace of -n")
	cmd.Flags().BoolVarP(&cmd.fleet, "all-namespaces", "A", false,
		"every tenant of the fleet; the default --timeout is then "+fleetTimeout.String())
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case cmd.fleet:
			if len(args) > 0 || cmd.namespace != "" {
				return errors.New("-A takes no tenant and no -n")
			}
		case cmd.all:
			if len(args) > 0 || cmd.namespace == "" {
				return errors.New("--all takes no tenant, and needs -n NAMESPACE; -A is the whole fleet")
			}
		default:
			return wantArgs(1, math.MaxInt)(base, args)
		}
		return nil
	}
	return cmd
}

// several reports whether the command line can stand for more than one tenant.
func (cmd *moveCommand) several() bool { return cmd.all || cmd.fleet || cmd.Flags().NArg() > 1 }

// selectionFunc does a command's work on the selected tenants.
type selectionFunc = func(context.Context, *selection.Selection) error

// withSelection runs work on the tenants that the command line names.
func (cmd *moveCommand) withSelection(args []string, work selectionFunc) error {
	if cmd.tenantKubeconfig != "" && cmd.several() {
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
		s, err := selection.New(ctx, c, ids, cmd.logf)
		if err != nil {
			return err
		}
		return work(ctx, s)
	})
}

// writing makes a RunE for work that writes, and so must not take every Cluster for the fleet.
func (cmd *moveCommand) writing(work selectionFunc) runFunc {
	return func(_ *cobra.Command, args []string) error {
		return cmd.withSelection(args, func(ctx context.Context, s *selection.Selection) error {
			if cmd.fleet && s.RequireFleet() != nil {
				return s.RequireFleet()
			}
			return work(ctx, s)
		})
	}
}

func (cmd *clientCommand) logf(format string, args ...any) {
	newPrinter(cmd.ErrOrStderr()).linef(normal, format, args...)
}

func (p printer) skipped(skipped []selection.Skipped) {
	cells := func(s selection.Skipped) []string { return []string{s.Tenant, s.Why} }
	p.section("Skipped", rowsOf(skipped, bad, cells))
}
