package fleetclient

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/feed"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// InfraIDOf returns the tenant's name with the namespace of its VMs.
func (c *Client) InfraIDOf(id tenant.ID) tenant.ID {
	if rules, err := c.Config.Policy(id); err == nil {
		id.Namespace = rules.VMs.Namespace
	}
	return id
}

// Watch fills the controller's cache for one infra namespace, and keeps it current until ctx ends.
func (c *Client) Watch(ctx context.Context, namespace string) (*infra.Cache, error) {
	cache := infra.NewCache(c.Infra, []string{namespace})
	if err := fill(ctx, cache.Feeds); err != nil {
		return nil, fmt.Errorf("cannot read the infra namespace %s: %w", namespace, err)
	}
	return cache, nil
}

func fill(ctx context.Context, feeds feed.Feeds) error {
	go feeds.Start(ctx) //nolint:errcheck // Wait returns the failures
	return feeds.Wait(ctx, time.Time{})
}

// ListTwins lists the twins of a namespace, or of all if it is empty, sorted.
func (c *Client) ListTwins(ctx context.Context, namespace string) ([]corev1.Service, error) {
	var list corev1.ServiceList
	if err := c.Infra.List(ctx, &list, client.InNamespace(namespace), client.HasLabels{names.ClusterLabel, names.ServiceNameLabel, names.ServiceNamespaceLabel}); err != nil {
		return nil, fmt.Errorf("list the infra Services: %w", err)
	}
	return list.Items, nil
}

// ListSlices lists the EndpointSlices of a namespace, or of all if it is empty.
func (c *Client) ListSlices(ctx context.Context, namespace string) ([]discoveryv1.EndpointSlice, error) {
	var list discoveryv1.EndpointSliceList
	if err := c.Infra.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("list the infra EndpointSlices: %w", err)
	}
	return list.Items, nil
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
