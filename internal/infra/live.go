package infra

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/model"
)

// LiveMachines returns the VirtualMachines and VMIs of a namespace, or those with one name. It comes
// before a deletion, and lists rather than gets, because a get answers NotFound for a missing CRD too.
func LiveMachines(ctx context.Context, c client.Client, namespace, name string) (found []*model.VM, err error) {
	options := []client.ListOption{client.InNamespace(namespace)}
	if name != "" {
		options = append(options, client.MatchingFields{"metadata.name": name})
	}
	vms, vmis := &partialList[vmBody]{}, &partialList[model.VMIBody]{}
	if err := c.List(ctx, vms, options...); err != nil {
		return nil, fmt.Errorf("list VirtualMachines: %w", err)
	}
	if err := c.List(ctx, vmis, options...); err != nil {
		return nil, fmt.Errorf("list VirtualMachineInstances: %w", err)
	}
	for i := range vms.Items {
		found = append(found, readVM(&vms.Items[i]))
	}
	for i := range vmis.Items {
		found = append(found, model.NewVM(&vmis.Items[i], nil))
	}
	return found, nil
}
