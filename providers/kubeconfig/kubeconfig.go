// Package kubeconfig is a multicluster-runtime Provider of the Secrets that are labelled as holding a kubeconfig.
package kubeconfig

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Label marks a Secret as a tenant's kubeconfig, if its value is "true".
const Label = "sigs.k8s.io/multicluster-runtime-kubeconfig"

// Options configure a Provider. The zero value works.
type Options = provider.Options

// Provider is a multicluster-runtime Provider. Its cluster names are "namespace/name".
type Provider = provider.Provider

// New returns a Provider that engages the cluster of each Secret that has Label.
func New(options Options) *Provider {
	fromSecret := func(secret metav1.Object) *provider.DiscoveredTenant { return tenantOf(secret, options) }
	return provider.New(provider.Source{FromSecret: fromSecret}, options)
}

// tenantOf returns the tenant that a Secret stands for, or nil. Only the metadata is read, so that no
// cache has to hold the data of Secrets.
func tenantOf(secret metav1.Object, options Options) *provider.DiscoveredTenant {
	labels := secret.GetLabels()
	name, isTenant := cmp.Or(labels[clusterv1.ClusterNameLabel], secret.GetName()), labels[Label] == "true"
	if !isTenant && options.NameOfSecret != nil {
		name, isTenant = options.NameOfSecret(secret.GetNamespace(), secret.GetName())
	}
	if !isTenant {
		return nil
	}
	return &provider.DiscoveredTenant{
		ID: tenant.ID{Namespace: secret.GetNamespace(), Name: name},
		Location: provider.Location{
			Secret: types.NamespacedName{Namespace: secret.GetNamespace(), Name: secret.GetName()},
			Key:    "kubeconfig",
		},
	}
}
