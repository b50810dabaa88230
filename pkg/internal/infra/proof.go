package infra

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/tenant"
	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

// The live reads that come before a deletion. They list rather than get, because a get answers
// NotFound for a missing CRD too.

// ProveGone reports whether no Cluster and no Secret announces the tenant. Cluster API may be absent
// only if a Secret had announced it.
func (d *Directory) ProveGone(ctx context.Context, id tenant.ID, foundBy string) (gone bool, err error) {
	for _, list := range clusterLists() {
		err = d.Client.List(ctx, list, client.InNamespace(id.Namespace), named(id.Name))
		if err == nil && len(list.(*unstructured.UnstructuredList).Items) > 0 {
			return false, nil
		}
		if !apierrors.IsNotFound(err) {
			break
		}
	}
	if err != nil && (!apierrors.IsNotFound(err) || foundBy != kubeconfig.Kind) {
		return false, fmt.Errorf("list Clusters: %w", err)
	}
	secrets := kube.MetadataList(kube.SecretKind)
	if err := d.Client.List(ctx, secrets, client.InNamespace(id.Namespace)); err != nil {
		return false, fmt.Errorf("list Secrets: %w", err)
	}
	for i := range secrets.Items {
		if l := d.readSecret(&secrets.Items[i]).listing; l != nil && l.ID == id {
			return false, nil
		}
	}
	return true, nil
}

// LiveMachines returns the VirtualMachines and VMIs of a namespace, or those with one name.
func LiveMachines(ctx context.Context, c client.Client, namespace, name string) (found []*model.VM, err error) {
	options := []client.ListOption{client.InNamespace(namespace)}
	if name != "" {
		options = append(options, named(name))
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

func named(name string) client.ListOption { return client.MatchingFields{"metadata.name": name} }
