package infra

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
)

// LiveMachines returns the VirtualMachines and VMIs of a namespace, or those with one name. It comes
// before a deletion, and lists rather than gets, because a get answers NotFound for a missing CRD too.
func LiveMachines(ctx context.Context, c client.Client, namespace, name string) (found []*model.VM, err error) {
	options := []client.ListOption{client.InNamespace(namespace)}
	if name != "" {
		options = append(options, client.MatchingFields{"metadata.name": name})
	}
	for _, kind := range []schema.GroupVersionKind{kube.VMKind, kube.VMIKind} {
		list := kube.UnstructuredList(kind)
		if err := c.List(ctx, list, options...); err != nil {
			return nil, fmt.Errorf("list %ss: %w", kind.Kind, err)
		}
		for i := range list.Items {
			found = append(found, readVM(&list.Items[i]))
		}
	}
	return found, nil
}
