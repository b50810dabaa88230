package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const completionTimeout = 3 * time.Second

// directive tells the shell what to do beside showing the offers.
type directive = cobra.ShellCompDirective

// findFunc returns the possible completions.
type findFunc = func(context.Context, *fleetclient.Client) ([]string, error)

// complete offers what find returns. A shell cannot show an error, so after one there are no offers.
func (cmd *clientCommand) complete(typed string, find findFunc) (offers []string, _ directive) {
	cmd.timeout, cmd.withoutSettings = completionTimeout, false // the reports are read with the settings
	_ = cmd.with(func(ctx context.Context, c *fleetclient.Client) (err error) {
		offers, err = find(ctx, c)
		return err
	})
	offers = slices.DeleteFunc(offers, func(offer string) bool { return !strings.HasPrefix(offer, typed) })
	return slices.Compact(slices.Sorted(slices.Values(offers))), cobra.ShellCompDirectiveNoFileComp
}

// completeFromFleet uses the reports, so that it needs no right to read Secrets.
func (cmd *clientCommand) completeFromFleet(typed string, offer func(tenant.ID) string) ([]string, directive) {
	return cmd.complete(typed, func(_ context.Context, c *fleetclient.Client) (offers []string, err error) {
		for _, id := range c.Fleet.IDs() {
			if offer(id) != "" {
				offers = append(offers, offer(id))
			}
		}
		return offers, nil
	})
}

func (cmd *clientCommand) completeNamespaces(_ *cobra.Command, _ []string, typed string) ([]string, directive) {
	return cmd.completeFromFleet(typed, func(id tenant.ID) string { return id.Namespace })
}

func (cmd *clientCommand) completeTenants(_ *cobra.Command, args []string, typed string) ([]string, directive) {
	if cmd.ValidateArgs(append(args, typed)) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return cmd.completeFromFleet(typed, func(id tenant.ID) string {
		switch cmd.namespace {
		case "":
			return id.String()
		case id.Namespace:
			return id.Name
		default:
			return ""
		}
	})
}

// completeServices offers a tenant, and then its Services that have a twin.
func (cmd *clientCommand) completeServices(_ *cobra.Command, args []string, typed string) ([]string, directive) {
	if len(args) != 1 {
		return cmd.completeTenants(cmd.Command, args, typed)
	}
	return cmd.complete(typed, func(ctx context.Context, c *fleetclient.Client) (offers []string, err error) {
		id, err := cmd.tenantID(c, args[0])
		if err != nil {
			return nil, err
		}
		infraID := c.InfraIDOf(id)
		twins, err := c.ListTwins(ctx, infraID.Namespace)
		for _, twin := range twins {
			if origin, _ := names.OriginOf(twin); origin.InfraID == infraID {
				offers = append(offers, origin.Service.String())
			}
		}
		return offers, err
	})
}
