package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/pkg/internal/fleetclient"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const completionTimeout = 3 * time.Second

// complete offers what find returns. A shell has no place for an error, so one gives no offers.
func (f *clientFlags) complete(cmd *cobra.Command, typed string, find func(context.Context, *fleetclient.Client) ([]string, error)) (offers []string, _ cobra.ShellCompDirective) {
	f.timeout = completionTimeout
	_ = f.with(cmd, func(ctx context.Context, c *fleetclient.Client) (err error) {
		offers, err = find(ctx, c)
		return err
	})
	offers = slices.DeleteFunc(offers, func(offer string) bool { return !strings.HasPrefix(offer, typed) })
	return slices.Compact(slices.Sorted(slices.Values(offers))), cobra.ShellCompDirectiveNoFileComp
}

// completeFromFleet goes by the reports, which takes one request and no right to read Secrets.
func (f *clientFlags) completeFromFleet(cmd *cobra.Command, typed string, offer func(tenant.ID) string) ([]string, cobra.ShellCompDirective) {
	return f.complete(cmd, typed, func(ctx context.Context, c *fleetclient.Client) (offers []string, err error) {
		fleet, err := c.Fleet(ctx)
		if err != nil {
			return nil, err
		}
		for _, row := range fleet.Tenants {
			if id, err := tenant.ParseID(row.ID); err == nil && offer(id) != "" {
				offers = append(offers, offer(id))
			}
		}
		return offers, nil
	})
}

func (f *clientFlags) completeNamespaces(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return f.completeFromFleet(cmd, typed, func(id tenant.ID) string { return id.Namespace })
}

func (f *clientFlags) completeTenants(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if cmd.ValidateArgs(append(args, typed)) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return f.completeFromFleet(cmd, typed, func(id tenant.ID) string {
		switch f.namespace {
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
func (f *clientFlags) completeServices(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) != 1 {
		return f.completeTenants(cmd, args, typed)
	}
	return f.complete(cmd, typed, func(ctx context.Context, c *fleetclient.Client) (offers []string, err error) {
		id, err := f.tenantID(c, args[0])
		if err != nil {
			return nil, err
		}
		infraID := c.InfraIDOf(id)
		twins, err := c.ListTwins(ctx, infraID.Namespace)
		for i := range twins {
			if origin, _ := names.OriginOf(&twins[i]); origin.InfraID == infraID {
				offers = append(offers, origin.Service.String())
			}
		}
		return offers, err
	})
}
