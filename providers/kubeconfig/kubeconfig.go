// Package kubeconfig is a multicluster-runtime Provider of the Secrets that are labelled as holding a kubeconfig.
package kubeconfig

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	// Kind is the kind of the objects that this provider reads.
	Kind = "Secret"
	// Label makes a Secret announce a tenant, if its value is "true".
	Label = "sigs.k8s.io/multicluster-runtime-kubeconfig"
)

// Announce returns the tenant that a Secret stands for, and whether it carries Label. Only the
// metadata is read, so that no cache has to hold the data of Secrets.
func Announce(secret metav1.Object) (announcement tenant.Announcement, isTenant bool) {
	labels := secret.GetLabels()
	return tenant.Announcement{
		ID: tenant.ID{Namespace: secret.GetNamespace(), Name: cmp.Or(labels[clusterv1.ClusterNameLabel], secret.GetName())},
		Object: corev1.ObjectReference{
			APIVersion: "v1", Kind: Kind, Namespace: secret.GetNamespace(), Name: secret.GetName(), UID: secret.GetUID(),
		},
		Labels:      labels,
		Annotations: secret.GetAnnotations(),
		SecretName:  secret.GetName(),
		SecretKey:   "kubeconfig",
	}, labels[Label] == "true"
}
