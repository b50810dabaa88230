package fleetclient

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/names"
)

// ListHeld is ListTwins with the parked twins too.
func (c *Client) ListHeld(ctx context.Context, namespace string) ([]corev1.Service, error) {
	var list corev1.ServiceList
	if err := c.Infra.List(ctx, &list, client.InNamespace(namespace), client.HasLabels{names.ServiceNameLabel, names.ServiceNamespaceLabel}); err != nil {
		return nil, fmt.Errorf("list the infra Services: %w", err)
	}
	return slices.DeleteFunc(list.Items, func(twin corev1.Service) bool { _, held := names.HolderOf(&twin); return !held }), nil
}
