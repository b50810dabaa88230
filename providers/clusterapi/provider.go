package clusterapi

import "github.com/kvfleet/kvfleet/pkg/provider"

// Options configure a Provider. The zero value works.
type Options = provider.Options

// Provider is a multicluster-runtime Provider. Its cluster names are "namespace/name".
type Provider = provider.Provider

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=list;watch

// New returns a Provider that engages each Cluster that runs on KubeVirt. Cluster API may be installed
// after the manager has started.
func New(options Options) *Provider {
	source := provider.Source{Announce: Announce}
	for _, version := range Versions() {
		source.Kinds = append(source.Kinds, version.WithKind(Kind))
	}
	return provider.New(source, options)
}
