package cli

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/pkg/internal/fleetclient"
	"github.com/kvfleet/kvfleet/pkg/internal/handover"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// fleetTimeout is the default --timeout of a command that visits every tenant.
const fleetTimeout = 10 * time.Minute

// moveFlags are those of plan, takeover and handback, which take tenants, a namespace or the fleet.
type moveFlags struct {
	*clientFlags
	output     format
	all, fleet bool
}

const moveArgs = " (TENANT... | --all -n NAMESPACE | -A)"

func newMoveFlags(shared *sharedFlags, cmd *cobra.Command) *moveFlags {
	f := &moveFlags{clientFlags: newClientFlags(shared, cmd, time.Minute)}
	f.output.register(cmd)
	cmd.Flags().BoolVar(&f.all, "all", false, "every tenant in the namespace of -n")
	cmd.Flags().BoolVarP(&f.fleet, "all-namespaces", "A", false, "every tenant of the fleet; the default --timeout is then "+fleetTimeout.String())
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case f.fleet && (len(args) > 0 || f.namespace != ""):
			return errors.New("-A takes no tenant and no -n")
		case !f.fleet && !f.all:
			return wantArgs(1, math.MaxInt)(cmd, args)
		case !f.fleet && (len(args) > 0 || f.namespace == ""):
			return errors.New("--all takes no tenant, and needs -n NAMESPACE; -A is the whole fleet")
		}
		return nil
	}
	return f
}

// several reports whether the command line can stand for more than one tenant.
func (f *moveFlags) several(args []string) bool { return f.all || f.fleet || len(args) > 1 }

// withSelection runs work on the tenants that the command line names.
func (f *moveFlags) withSelection(cmd *cobra.Command, args []string, work func(context.Context, *handover.Selection) error) error {
	if f.tenantKubeconfig != "" && f.several(args) {
		return errors.New("--tenant-kubeconfig leads to one tenant, so name only that one")
	}
	if f.fleet && !cmd.Flags().Changed("timeout") {
		f.timeout = fleetTimeout
	}
	return f.with(cmd, func(ctx context.Context, c *fleetclient.Client) error {
		ids, err := f.tenantIDs(c, args)
		if err != nil {
			return err
		}
		if f.all && !f.fleet {
			ids = []tenant.ID{{Namespace: f.namespace}}
		}
		selection, err := handover.Select(ctx, c, ids, logTo(cmd))
		if err != nil {
			return err
		}
		return work(ctx, selection)
	})
}

// checkScope keeps a command that writes from taking every Cluster for the fleet.
func (f *moveFlags) checkScope(selection *handover.Selection) error {
	if f.fleet {
		return selection.RequireFleet()
	}
	return nil
}

func logTo(cmd *cobra.Command) func(string, ...any) {
	return func(format string, args ...any) { newPrinter(cmd.ErrOrStderr()).linef(normal, format, args...) }
}

func (p printer) skipped(skipped []handover.Skipped) {
	p.section("Skipped", rowsOf(skipped, bad, func(s handover.Skipped) []string { return []string{s.Tenant, s.Why} }))
}
