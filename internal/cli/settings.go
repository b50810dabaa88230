package cli

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/settings"
)

// adoptPublished gives the client the controller's reports and its published settings.
func (cmd *clientCommand) adoptPublished(ctx context.Context, c *fleetclient.Client) (err error) {
	c.Fleet, c.FleetUnseen, err = c.ReadFleet(ctx)
	if err != nil {
		return err
	}
	if c.Fleet.LeaseNamespace != "" {
		cmd.published, err = settings.Read(ctx, c.Infra, c.Fleet.LeaseNamespace, c.Instance)
		if errors.Is(err, settings.ErrDamaged) {
			cmd.assume("%v", err)
		} else if err != nil {
			return err
		}
	}
	if cmd.published == nil {
		if cmd.sources.File == "" && cmd.sources.CloudConfig == "" && len(cmd.sources.AllowAnnotations) == 0 {
			cmd.assume("the controller's settings: the default policy is assumed; pass its --config, if it has one")
		}
		return nil
	}
	cmd.usePublished(c)
	cmd.noteMissingParts()
	if cmd.published.Stale(c.Fleet.Time) {
		age := duration.HumanDuration(c.Fleet.Time.Sub(cmd.published.Renewed))
		cmd.assume("the controller's present settings: those published %s ago are assumed", age)
	}
	return nil
}

// usePublished takes from the published settings each part that no flag gives.
func (cmd *clientCommand) usePublished(c *fleetclient.Client) {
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
	c.Config, c.Installation = &config, cmd.installation(c.InfraCluster, &config, controllers)
}

func (cmd *clientCommand) noteMissingParts() {
	const missing = "missing from the published settings, which are too large"
	for _, part := range cmd.published.Missing {
		switch part {
		case settings.FileOverrides, settings.FileDefaults:
			if cmd.sources.File == "" {
				cmd.assume("%s: %s; pass the controller's --config", part, missing)
			}
		case settings.TenantPolicies, settings.OtherSettings:
			cmd.assume("%s: %s", part, missing)
		case settings.FurtherProblems: // they are no settings
		}
	}
}

// assume notes that the answer may not rest on the controller's real settings.
func (cmd *clientCommand) assume(format string, args ...any) {
	cmd.assumed = append(cmd.assumed, fmt.Sprintf(format, args...))
}

// requireSettings keeps a command from showing the built-in policy as if it were the controller's.
func (cmd *clientCommand) requireSettings() error {
	if cmd.published == nil && cmd.sources.File == "" {
		return errors.New("found no published settings: " +
			"`kvfleet status` shows whether the controller is found; or pass its --config")
	}
	return nil
}
