package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kvfleet/kvfleet/pkg/internal/fleetclient"
	"github.com/kvfleet/kvfleet/pkg/internal/policy/live"
	"github.com/kvfleet/kvfleet/pkg/internal/status"
)

// adoptPublished gives the client the controller's settings. Each flag that is set replaces its part.
func (f *clientFlags) adoptPublished(ctx context.Context, cmd *cobra.Command, c *fleetclient.Client) error {
	fleet, _, err := c.FleetIfAny(ctx)
	if err != nil {
		return err
	}
	if fleet.LeaseNamespace != "" {
		if f.published, err = live.Read(ctx, c.Infra, fleet.LeaseNamespace, c.Instance); errors.Is(err, live.ErrDamaged) {
			f.unseen = append(f.unseen, err.Error())
		} else if err != nil {
			return err
		}
	}
	if f.published == nil {
		if s := f.sources; s.File == "" && s.CloudConfig == "" && len(s.AllowAnnotations) == 0 {
			f.unseen = append(f.unseen, "the controller's settings: the default policy is assumed; pass its --config, if it has one")
		}
		return nil
	}
	settings, controllers := *f.published.Settings, f.published.Flags.Controllers
	if f.sources.File != "" {
		settings.File = c.Config.File
	}
	if f.sources.CloudConfig != "" {
		settings.Cloud = c.Config.Cloud
	}
	if len(f.sources.AllowAnnotations) > 0 {
		settings.AllowAnnotations = f.sources.AllowAnnotations
	}
	if cmd.Flags().Changed("controllers") {
		controllers = f.controllers
	}
	c.Config, c.Installation = &settings, environment{instance: c.Instance, config: &settings}.installation(controllers)

	for _, part := range f.published.Missing {
		switch ofFile := part == live.FileOverrides || part == live.FileDefaults; {
		case ofFile && f.sources.File == "":
			f.unseen = append(f.unseen, fmt.Sprintf("%s: missing from the published settings, which are too large; pass the controller's --config", part))
		case !ofFile && part != live.FurtherProblems:
			f.unseen = append(f.unseen, fmt.Sprintf("%s: missing from the published settings, which are too large", part))
		}
	}
	if f.published.Stale(fleet.Time) {
		f.unseen = append(f.unseen, fmt.Sprintf("the controller's present settings: those published %s ago are assumed", duration.HumanDuration(fleet.Time.Sub(f.published.Renewed))))
	}
	return nil
}

// readConfigProblems returns what the controller says is written and not in force.
func readConfigProblems(ctx context.Context, c *fleetclient.Client, fleet *status.Fleet) ([]live.Problem, error) {
	switch published, err := live.Read(ctx, c.Infra, fleet.LeaseNamespace, c.Instance); {
	case err != nil && !errors.Is(err, live.ErrDamaged): // the controller soon writes a damaged one again
		return nil, err
	case published == nil || published.Stale(fleet.Time):
		return nil, nil
	default:
		return published.Problems, nil
	}
}

// assumptions says where the answer may not rest on the controller's settings.
func (f *clientFlags) assumptions() []string { return f.unseen }
