package fleetclient

import (
	"context"
	"fmt"
	"time"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Tenant is a tenant with its policy, as the controller would find it.
type Tenant struct {
	*tenantspec.Spec
	// directory is nil if the Cluster or Secret is gone, or may not be read.
	directory *provider.Directory
}

// Tenants are sorted by infra ID.
type Tenants []*Tenant

// Tenants finds the tenants in the namespaces of ids, or all if there are no ids. It adds their
// neighbours: the tenants in the fleet's reports whose VMs share a namespace with theirs.
func (c *Client) Tenants(ctx context.Context, ids ...tenant.ID) (found Tenants, err error) {
	options := provider.Options{Client: c.Management, Namespaces: c.withNeighbours(ids)}
	directory := tenantspec.NewProvider(options, c.Config, nil).Directory()
	go directory.Start(ctx) //nolint:errcheck // failures come out of Synced
	if err := directory.Synced(ctx, time.Time{}); err != nil {
		return nil, fmt.Errorf("cannot read the Clusters and Secrets: %w", err)
	}
	for _, entry := range directory.All() {
		found = append(found, &Tenant{Spec: tenantspec.New(entry, c.Config), directory: directory})
	}
	return found, nil
}

func (c *Client) withNeighbours(ids []tenant.ID) (namespaces []string) {
	ofVMs := map[string]bool{}
	for _, id := range ids {
		namespaces = append(namespaces, id.Namespace)
		ofVMs[c.InfraIDOf(id).Namespace] = true
	}
	for _, id := range c.Fleet.IDs() {
		if ofVMs[c.InfraIDOf(id).Namespace] {
			namespaces = append(namespaces, id.Namespace)
		}
	}
	return distinct(namespaces)
}

// Find returns a tenant that can be served.
func (ts Tenants) Find(id tenant.ID) (*Tenant, error) {
	var others []string
	for _, t := range ts {
		switch {
		case t.ID == id && t.Invalid != "":
			return nil, fmt.Errorf("the tenant %s cannot be served: %s", id, t.Invalid)
		case t.ID == id:
			return t, nil
		case t.ID.Namespace == id.Namespace:
			others = append(others, t.ID.Name)
		}
	}
	if len(others) > 0 {
		return nil, fmt.Errorf("no Cluster or Secret announces the tenant %s; its namespace has %s", id,
			text.List(others, 5))
	}
	return nil, fmt.Errorf("no Cluster or Secret announces the tenant %s; "+
		"does the controller run with a --config or --management-kubeconfig?", id)
}

// Announced reports whether the tenant's Cluster or Secret was read.
func (t *Tenant) Announced() bool { return t.Entry != nil }

// Obstacles lists all that keeps the controller from starting on an announced tenant with this Lease
// of cloud-provider-kubevirt, which may be nil. The controller itself reports only the first.
func (t *Tenant) Obstacles(lease *remote.Lease) (obstacles []desired.Cause) {
	spec := *t.Spec
	if t.Takeover == names.HandBack || tenantspec.Standby(&spec, lease, false).Reason == names.NotOptedIn {
		obstacles = append(obstacles, desired.Causef(names.NotOptedIn, "run `kvfleet takeover %s`", t.ID))
	}
	spec.Takeover = names.OptIn
	if why := tenantspec.Standby(&spec, lease, false); why.Exists() {
		obstacles = append(obstacles, why)
	}
	return obstacles
}

// Connect syncs with a tenant until ctx ends. It must be announced, unless there is a TenantConfig.
func (c *Client) Connect(ctx context.Context, t *Tenant) (*remote.Connection, error) {
	config, rules := c.TenantConfig, *t.Policy
	if config != nil {
		rules.Kubeconfig.AllowedCIDRs = nil // they restrict the controller, not the user's own kubeconfig
	} else {
		data, err := t.directory.Kubeconfig(ctx, t.Entry)
		if err != nil {
			return nil, fmt.Errorf("read its kubeconfig: %w", err)
		}
		if config, err = remote.ParseKubeconfig(data, rules.Kubeconfig); err != nil {
			return nil, fmt.Errorf("key %q of the Secret %s: %w", t.Entry.Key, t.Entry.Secret, err)
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(c.TenantTimeout, func() {
		cancel(fmt.Errorf("not read within %v, a third of --timeout", c.TenantTimeout))
	})
	defer timer.Stop()
	return remote.Connect(ctx, config, t.ID, &rules, remote.Options{WatchLease: c.Twins || c.Nodes})
}
