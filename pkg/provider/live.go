package provider

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// +kubebuilder:rbac:groups="",resources=secrets,verbs=get

// Kubeconfig reads the tenant's kubeconfig live, so that no cache holds credentials. It returns no data
// and no error if the Secret lacks the key.
func (d *Directory) Kubeconfig(ctx context.Context, t *DiscoveredTenant) ([]byte, error) {
	var secret corev1.Secret
	if err := d.options.Client.Get(ctx, t.Secret, &secret); err != nil {
		return nil, err
	}
	return secret.Data[t.Key], nil
}

// Gone reports whether live reads find no object that stands for the tenant. kind is the kind of the
// object in which the tenant was found. A missing CRD is an error, since it does not prove that a Cluster
// was deleted, unless the tenant was found in a Secret.
func (d *Directory) Gone(ctx context.Context, id tenant.ID, kind string) (bool, error) {
	for _, source := range d.sources {
		if len(source.Kinds) == 0 {
			continue
		}
		found, err := d.exists(ctx, source, id)
		crdIrrelevant := apierrors.IsNotFound(err) && kind == kube.SecretKind.Kind
		if err != nil && !crdIrrelevant {
			return false, fmt.Errorf("list %ss: %w", source.Kinds[0].Kind, err)
		}
		if found {
			return false, nil
		}
	}
	secrets := kube.MetadataList(kube.SecretKind)
	if err := d.options.Client.List(ctx, secrets, client.InNamespace(id.Namespace)); err != nil {
		return false, fmt.Errorf("list Secrets: %w", err)
	}
	for i := range secrets.Items {
		found := d.readSecret(&secrets.Items[i]).tenant
		if found != nil && found.ID == id {
			return false, nil
		}
	}
	return true, nil
}

// exists lists rather than gets, because a get answers NotFound for a missing CRD too.
func (d *Directory) exists(ctx context.Context, source Source, id tenant.ID) (found bool, err error) {
	byName := client.MatchingFields{"metadata.name": id.Name}
	for _, list := range source.emptyLists() {
		err = d.options.Client.List(ctx, list, client.InNamespace(id.Namespace), byName)
		if !apierrors.IsNotFound(err) {
			return err == nil && len(list.(*unstructured.UnstructuredList).Items) > 0, err
		}
	}
	return false, err
}
