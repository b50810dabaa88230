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
	return f.with(cmd, func(ctx context.Context, c *fleetclient.Client) error {
		ids, err := f.tenantIDs(c, args)
		if err != nil {
			return err
		}
		if f.all {
			ids = []tenant.ID{{Namespace: f.namespace}}
		}
		move, err := handover.NewMove(ctx, c, ids)
		if err != nil {
			return err
		}
		move.Logf = func(format string, args ...any) { newPrinter(cmd.ErrOrStderr()).linef(normal, format, args...) }
		return work(ctx, move)
	})
}
