package fleetclient

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// InfraIDOf returns the tenant's name with the namespace of its VMs.
func (c *Client) InfraIDOf(id tenant.ID) tenant.ID { return infraIDOf(c.Config, id) }

func infraIDOf(settings *policy.Settings, id tenant.ID) tenant.ID {
	if rules, err := settings.Policy(id); err == nil {
		id.Namespace = rules.VMs.Namespace
	}
	return id
}

// InfraNamespaces returns where the tenants have their twins. An ID with no name stands for the tenants
// of its namespace. For no ID it returns the empty name, which stands for all.
func (c *Client) InfraNamespaces(ids ...tenant.ID) (namespaces []string) {
	if len(ids) == 0 {
		return []string{""}
	}
	for _, id := range slices.Concat(ids, c.Fleet.IDs()) {
		if slices.Contains(ids, id) || slices.Contains(ids, tenant.ID{Namespace: id.Namespace}) {
			namespaces = append(namespaces, c.InfraIDOf(id).Namespace)
		}
	}
	return distinct(namespaces)
}

// Watch fills the controller's cache for one infra namespace, and keeps it current until ctx ends.
func (c *Client) Watch(ctx context.Context, namespace string) (*infra.Cache, error) {
	cache := infra.NewCache(c.Infra, []string{namespace})
	go cache.Start(ctx) //nolint:errcheck // Wait returns the failures
	if err := cache.Wait(ctx, time.Time{}); err != nil {
		return nil, fmt.Errorf("cannot read the infra namespace %s: %w", namespace, err)
	}
	return cache, nil
}

// ListHeld lists the twins of the namespaces, parked ones too. The empty name stands for all.
func (c *Client) ListHeld(ctx context.Context, namespaces ...string) (twins []*corev1.Service, err error) {
	for _, namespace := range namespaces {
		var list corev1.ServiceList
		labelled := client.HasLabels{names.ServiceNameLabel, names.ServiceNamespaceLabel}
		if err := c.Infra.List(ctx, &list, client.InNamespace(namespace), labelled); err != nil {
			return nil, fmt.Errorf("list the infra Services: %w", err)
		}
		for i := range list.Items {
			if _, held := names.HolderOf(&list.Items[i]); held {
				twins = append(twins, &list.Items[i])
			}
		}
	}
	return twins, nil
}

// ListTwins is ListHeld without the parked twins.
func (c *Client) ListTwins(ctx context.Context, namespaces ...string) ([]*corev1.Service, error) {
	twins, err := c.ListHeld(ctx, namespaces...)
	return slices.DeleteFunc(twins, names.IsParked), err
}

// MarkedTwins lists the installation's own twins, parked ones too.
func (c *Client) MarkedTwins(ctx context.Context) ([]*corev1.Service, error) {
	twins, err := listWhereAllowed(ctx, c, c.ListHeld)
	isOthers := func(twin *corev1.Service) bool { return twin.Labels[names.InstanceLabel] != c.Instance }
	return slices.DeleteFunc(twins, isOthers), err
}

// ListEndpoints returns, by name, the core Endpoints objects that kvfleet keeps in a namespace.
func (c *Client) ListEndpoints(ctx context.Context, namespace string) (map[string]*model.CoreEndpoints, error) {
	var list model.CoreEndpointsList
	own := client.MatchingLabels{names.EndpointsManagerLabel: names.SliceManager}
	if err := c.Infra.List(ctx, &list, client.InNamespace(namespace), own); err != nil {
		return nil, fmt.Errorf("list the infra Endpoints: %w", err)
	}
	byName := map[string]*model.CoreEndpoints{}
	for i := range list.Items {
		byName[list.Items[i].Name] = &list.Items[i]
	}
	return byName, nil
}

// ListSlices lists the EndpointSlices of the namespaces. The empty name stands for all.
func (c *Client) ListSlices(ctx context.Context, namespaces ...string) ([]discoveryv1.EndpointSlice, error) {
	var found []discoveryv1.EndpointSlice
	for _, namespace := range namespaces {
		var list discoveryv1.EndpointSliceList
		if err := c.Infra.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return nil, fmt.Errorf("list the infra EndpointSlices: %w", err)
		}
		found = append(found, list.Items...)
	}
	return found, nil
}

// Hosts returns the Ready condition of each infra node. It is empty for a node that has none.
func (c *Client) Hosts(ctx context.Context) (map[string]corev1.ConditionStatus, error) {
	var list corev1.NodeList
	if err := c.Infra.List(ctx, &list); err != nil {
		return nil, err
	}
	ready := make(map[string]corev1.ConditionStatus, len(list.Items))
	for i := range list.Items {
		ready[list.Items[i].Name] = model.NewNode(&list.Items[i], nil).Ready
	}
	return ready, nil
}
