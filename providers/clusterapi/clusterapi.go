// Package clusterapi is a multicluster-runtime Provider of the Clusters that Cluster API runs on KubeVirt.
package clusterapi

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Options configure a Provider. The zero value works.
type Options = provider.Options

// Provider is a multicluster-runtime Provider. Its cluster names are "namespace/name".
type Provider = provider.Provider

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=list;watch

// New returns a Provider that engages each Cluster that runs on KubeVirt. Cluster API may be installed
// after the manager has started.
func New(options Options) *Provider {
	kinds := []schema.GroupVersionKind{
		clusterv1.GroupVersion.WithKind(clusterv1.ClusterKind),
		{Group: clusterv1.GroupVersion.Group, Version: "v1beta1", Kind: clusterv1.ClusterKind},
	}
	return provider.New(provider.Source{Kinds: kinds, FromObject: tenantOf}, options)
}

// tenantOf returns the tenant that a Cluster stands for, or nil if it does not run on KubeVirt. It does
// not wait for the Cluster's status, because the Nodes need kvfleet to become ready. A Cluster that is
// being deleted is still a tenant, because its Nodes are draining.
//
// The Cluster is unstructured because the two versions differ, though not in the fields read here.
func tenantOf(cluster *unstructured.Unstructured) *provider.DiscoveredTenant {
	// A field that is absent or of the wrong type reads as its zero value.
	infrastructure, _, _ := unstructured.NestedString(cluster.Object, "spec", "infrastructureRef", "kind")
	if infrastructure != "KubevirtCluster" {
		return nil
	}
	pausedBySpec, _, _ := unstructured.NestedBool(cluster.Object, "spec", "paused")
	_, pausedByAnnotation := cluster.GetAnnotations()[clusterv1.PausedAnnotation]
	return &provider.DiscoveredTenant{
		ID:     tenant.ID{Namespace: cluster.GetNamespace(), Name: cluster.GetName()},
		Paused: pausedBySpec || pausedByAnnotation,
		Location: provider.Location{
			Secret: types.NamespacedName{Namespace: cluster.GetNamespace(), Name: cluster.GetName() + "-kubeconfig"},
			Key:    "value",
		},
	}
}
