package cli

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/settings"
)

// adoptPublished gives the client the controller's reports and settings. Each flag that is set replaces its part.
func (cmd *clientCommand) adoptPublished(ctx context.Context, c *fleetclient.Client) (err error) {
	if c.Fleet, c.FleetUnseen, err = c.ReadFleet(ctx); err != nil {
		return err
	}
	if c.Fleet.LeaseNamespace != "" {
		if cmd.published, err = settings.Read(ctx, c.Infra, c.Fleet.LeaseNamespace, c.Instance); errors.Is(err, settings.ErrDamaged) {
			cmd.assumed = append(cmd.assumed, err.Error())
		} else if err != nil {
			return err
		}
	}
	if cmd.published == nil {
		if s := cmd.sources; s.File == "" && s.CloudConfig == "" && len(s.AllowAnnotations) == 0 {
			cmd.assumed = append(cmd.assumed, "the controller's settings: the default policy is assumed; pass its --config, if it has one")
		}
		return nil
	}
	config, controllers := *cmd.published.Settings, cmd.published.Flags.Controllers
	if cmd.sources.File != "" {
		config.File = c.Config.File
	}
	if cmd.sources.CloudConfig != "" {
		config.Cloud = c.Config.Cloud
	}
	if len(cmd.sources.AllowAnnotations) > 0 {
		config.AllowAnnotations = cmd.sources.AllowAnnotations
	}
	if cmd.Flags().Changed("controllers") {
		controllers = cmd.controllers
	}
	c.Config, c.Installation = &config, cmd.installation(&config, controllers)

	for _, part := range cmd.published.Missing {
		switch ofFile := part == settings.FileOverrides || part == settings.FileDefaults; {
		case ofFile && cmd.sources.File == "":
			cmd.assumed = append(cmd.assumed, fmt.Sprintf("%s: missing from the published settings, which are too large; pass the controller's --config", part))
		case !ofFile && part != settings.FurtherProblems:
			cmd.assumed = append(cmd.assumed, fmt.Sprintf("%s: missing from the published settings, which are too large", part))
		}
	}
	if cmd.published.Stale(c.Fleet.Time) {
		cmd.assumed = append(cmd.assumed, fmt.Sprintf("the controller's present settings: those published %s ago are assumed", duration.HumanDuration(c.Fleet.Time.Sub(cmd.published.Renewed))))
	}
	return nil
}
