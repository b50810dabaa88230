package kubeconfig

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Options configure a Provider. The zero value works.
type Options = provider.Options

// Provider is a multicluster-runtime Provider. Its cluster names are "namespace/name".
type Provider = provider.Provider

// New returns a Provider that engages the cluster of each Secret that has Label.
func New(options Options) *Provider {
	return provider.New(provider.Source{AnnounceSecret: func(secret metav1.Object) (tenant.Announcement, bool) {
		announcement, isTenant := Announce(secret)
		if !isTenant && options.NameOfSecret != nil {
			announcement.ID.Name, isTenant = options.NameOfSecret(secret.GetNamespace(), secret.GetName())
		}
		return announcement, isTenant
	}}, options)
}
