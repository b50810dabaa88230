// Package clusterapi is a multicluster-runtime Provider of the Clusters that Cluster API runs on KubeVirt.
package clusterapi

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Kind is the kind of the objects that this provider reads.
const Kind = clusterv1.ClusterKind

// Versions returns the versions of Cluster that Announce understands, best first.
func Versions() []schema.GroupVersion {
	return []schema.GroupVersion{clusterv1.GroupVersion, {Group: clusterv1.GroupVersion.Group, Version: "v1beta1"}}
}

// Announce returns the tenant that a Cluster stands for, if it runs on KubeVirt. It does not wait
// for the Cluster's status, because the Nodes need kvfleet to become ready, and it goes on announcing
// a Cluster that is being deleted, because its Nodes are still draining.
//
// The Cluster is unstructured because the two versions differ, though not in the fields read here.
func Announce(cluster *unstructured.Unstructured) (announcement tenant.Announcement, isTenant bool) {
	// A field that is absent or of the wrong type reads as its zero value.
	infrastructure, _, _ := unstructured.NestedString(cluster.Object, "spec", "infrastructureRef", "kind")
	paused, _, _ := unstructured.NestedBool(cluster.Object, "spec", "paused")
	annotations := cluster.GetAnnotations()
	_, pausedByAnnotation := annotations[clusterv1.PausedAnnotation]
	return tenant.Announcement{
		ID: tenant.ID{Namespace: cluster.GetNamespace(), Name: cluster.GetName()},
		Object: corev1.ObjectReference{
			APIVersion: cluster.GetAPIVersion(), Kind: Kind,
			Namespace: cluster.GetNamespace(), Name: cluster.GetName(), UID: cluster.GetUID(),
		},
		Labels:      cluster.GetLabels(),
		Annotations: annotations,
		SecretName:  cluster.GetName() + "-kubeconfig",
		SecretKey:   "value",
		Paused:      paused || pausedByAnnotation,
	}, infrastructure == "KubevirtCluster"
}
