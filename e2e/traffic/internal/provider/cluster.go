//go:build clusterapi

package provider

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const roleLabel = "cluster.x-k8s.io/role"

// reconcileCluster keeps the Service of the tenant's API server. That Service has the cluster-name label, as a twin
// does. The KubevirtCluster must have its Cluster's name.
func (p provider) reconcileCluster(ctx context.Context, o *object) error {
	name := o.GetName()
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: o.GetNamespace(), Name: name + "-lb",
			Labels: map[string]string{clusterv1.ClusterNameLabel: name},
		},
		Spec: corev1.ServiceSpec{
			Ports:    []corev1.ServicePort{{Port: 6443}},
			Selector: map[string]string{clusterv1.ClusterNameLabel: name, roleLabel: "control-plane"},
		},
	}
	if o.GetDeletionTimestamp() != nil {
		if err := p.Delete(ctx, service); client.IgnoreNotFound(err) != nil {
			return err
		}
		return p.setFinalizer(ctx, o, false)
	}
	if err := p.setFinalizer(ctx, o, true); err != nil {
		return err
	}
	if err := p.ensure(ctx, service); err != nil {
		return err
	}
	return p.setReady(ctx, o, true)
}

// ensure creates an object unless it exists.
func (p provider) ensure(ctx context.Context, o client.Object) error {
	err := p.Get(ctx, client.ObjectKeyFromObject(o), o)
	if apierrors.IsNotFound(err) {
		return p.Create(ctx, o)
	}
	return err
}
