package survey

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/feed"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/overview"
	"github.com/kvfleet/kvfleet/pkg/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/internal/text"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Directory finds the tenants in the namespaces of ids, and their neighbours: those that the fleet
// knows whose VMs share a namespace with theirs. It is kept current until ctx ends.
func (s *Site) Directory(ctx context.Context, fleet *overview.Fleet, ids ...tenant.ID) (*infra.Directory, error) {
	var namespaces, infraIDs []string
	for _, id := range ids {
		namespaces, infraIDs = append(namespaces, id.Namespace), append(infraIDs, s.InfraIDOf(id).Namespace)
	}
	for _, row := range fleet.Tenants {
		if id, err := tenant.ParseID(row.ID); err == nil && slices.Contains(infraIDs, s.InfraIDOf(id).Namespace) {
			namespaces = append(namespaces, id.Namespace)
		}
	}
	directory := infra.NewDirectory(s.Management, infra.Scope{Namespaces: distinct(namespaces)}, s.Config)
	directory.Namespaces = nil // the namespaces of VMs need not be watched for tenants to be valid
	if err := fill(ctx, directory.Feeds); err != nil {
		return nil, fmt.Errorf("cannot read the Clusters and Secrets: %w", err)
	}
	return directory, nil
}

// InfraIDOf returns the tenant's name with the namespace of its VMs.
func (s *Site) InfraIDOf(id tenant.ID) tenant.ID {
	if rules, err := s.Config.Policy(id); err == nil {
		id.Namespace = rules.VMs.Namespace
	}
	return id
}

func fill(ctx context.Context, feeds feed.Feeds) error {
	go feeds.Start(ctx) //nolint:errcheck // failures come out of Wait
	return feeds.Wait(ctx, time.Time{})
}

// Find returns the listing of a tenant that can be served.
func Find(directory *infra.Directory, id tenant.ID) (*infra.Listing, error) {
	var others []string
	for _, listing := range directory.All() {
		switch {
		case listing.ID == id && listing.Invalid != "":
			return nil, fmt.Errorf("the tenant %s cannot be served: %s", id, listing.Invalid)
		case listing.ID == id:
			return listing, nil
		case listing.ID.Namespace == id.Namespace:
			others = append(others, listing.ID.Name)
		}
	}
	if len(others) > 0 {
		return nil, fmt.Errorf("no Cluster or Secret announces the tenant %s; its namespace has %s", id, text.List(others, 5))
	}
	return nil, fmt.Errorf("no Cluster or Secret announces the tenant %s; does the controller run with a --config or --management-kubeconfig?", id)
}

// Connect syncs with a tenant until ctx ends. directory may be nil if there is a TenantConfig.
func (s *Site) Connect(ctx context.Context, directory *infra.Directory, listing *infra.Listing) (*remote.Connection, error) {
	config, rules := s.TenantConfig, *listing.Policy
	if config != nil {
		rules.Kubeconfig.AllowedCIDRs = nil // they are about the way from the controller
	} else if data, err := directory.Kubeconfig(ctx, listing); err != nil {
		return nil, fmt.Errorf("read its kubeconfig: %w", err)
	} else if config, err = remote.ParseKubeconfig(data, rules.Kubeconfig); err != nil {
		return nil, fmt.Errorf("key %q of the Secret %s: %w", listing.SecretKey, listing.Secret(), err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	patience := time.AfterFunc(s.TenantTimeout, func() { cancel(fmt.Errorf("not read within %v, a third of --timeout", s.TenantTimeout)) })
	defer patience.Stop()
	return remote.Connect(ctx, config, listing.ID, &rules, s.Twins || s.Nodes)
}

// ListTwins lists the twins of a namespace, or of all if it is empty, sorted.
func (s *Site) ListTwins(ctx context.Context, namespace string) ([]corev1.Service, error) {
	var list corev1.ServiceList
	if err := s.Infra.List(ctx, &list, client.InNamespace(namespace), client.HasLabels{names.ClusterLabel, names.ServiceNameLabel, names.ServiceNamespaceLabel}); err != nil {
		return nil, fmt.Errorf("list the infra Services: %w", err)
	}
	return list.Items, nil
}

func (s *Site) podSlices(ctx context.Context, conn *remote.Connection, service client.ObjectKey) ([]*discoveryv1.EndpointSlice, error) {
	ctx, cancel := context.WithTimeout(ctx, s.TenantTimeout)
	defer cancel()
	return conn.ReadSlices(ctx, service)
}
