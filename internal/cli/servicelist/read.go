package servicelist

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
)

// Read lists the load balancers that pass the filter. An empty list would look like health, so a misspelt
// instance, tenant or host is an error.
func Read(ctx context.Context, c *fleetclient.Client, filter Filter) (List, error) {
	in, err := readInventory(ctx, c, filter)
	if err != nil {
		return List{}, err
	}
	if errors.Is(c.FleetUnseen, fleetclient.ErrNoFleet) && !in.HasTwins() {
		return List{}, c.FleetUnseen
	}
	if filter.Tenant.Name != "" && c.Fleet.Tenant(filter.Tenant) == nil {
		isOfTenant := func(s Summary) bool { return filter.keepsTenant(s.Tenant) }
		if !slices.ContainsFunc(in.summaries(), isOfTenant) {
			return List{}, fmt.Errorf("the tenant %s has no report and no load balancer", filter.Tenant)
		}
	}

	list := in.List(filter)
	if c.FleetUnseen != nil {
		list.Unseen = []string{"refused and degraded Services, which the controller reports: " + c.FleetUnseen.Error()}
	}
	if filter.Host == "" || len(list.Services) > 0 {
		return list, nil
	}
	hosts, err := c.Hosts(ctx)
	if err != nil {
		list.Unseen = append(list.Unseen, fmt.Sprintf("whether there is an infra node %s: %v", filter.Host, err))
	} else if _, exists := hosts[filter.Host]; !exists {
		return List{}, fmt.Errorf("--host: the infra cluster has no node %s", filter.Host)
	}
	return list, nil
}

func readInventory(ctx context.Context, c *fleetclient.Client, filter Filter) (in Inventory, err error) {
	in = Inventory{Instance: c.Instance, Fleet: c.Fleet, InfraIDOf: c.InfraIDOf}
	wholeFleet := filter.Tenant.Namespace == ""
	namespaces := c.InfraNamespaces()
	if !wholeFleet {
		namespaces = c.InfraNamespaces(filter.Tenant)
	}
	in.Twins, err = c.ListTwins(ctx, namespaces...)
	if apierrors.IsForbidden(err) && wholeFleet {
		return in, fmt.Errorf("name a namespace with -n: %w", err)
	}
	if err != nil {
		return in, err
	}
	in.Slices, err = c.ListSlices(ctx, namespaces...)
	return in, err
}
