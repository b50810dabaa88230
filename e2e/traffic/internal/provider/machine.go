//go:build clusterapi

package provider

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// reconcileMachine keeps a VirtualMachine with the KubevirtMachine's name, and reports it once its VMI is ready.
func (p provider) reconcileMachine(ctx context.Context, o *object) error {
	vm, err := virtualMachineFor(o)
	if err != nil {
		return err
	}
	if o.GetDeletionTimestamp() != nil {
		// The provider does not wait for the guest to shut down, so the Machine and the Node go before the VMI.
		if err := p.Delete(ctx, vm); client.IgnoreNotFound(err) != nil {
			return err
		}
		return p.setFinalizer(ctx, o, false)
	}
	if err := p.setFinalizer(ctx, o, true); err != nil {
		return err
	}
	if err := p.ensure(ctx, vm); err != nil {
		return err
	}

	vmi := &kubevirtv1.VirtualMachineInstance{}
	if err := p.Get(ctx, client.ObjectKeyFromObject(o), vmi); client.IgnoreNotFound(err) != nil {
		return err
	}
	if !isReady(vmi) {
		return p.setReady(ctx, o, false)
	}
	tenant, err := p.tenantClient(ctx, o)
	if err != nil {
		return err
	}
	if needsEvacuation(vmi) {
		return p.evacuate(ctx, o, vmi, tenant)
	}
	if err := p.uncordon(ctx, o, vmi, tenant); err != nil {
		return err
	}
	return p.report(ctx, o, tenant)
}

func virtualMachineFor(o *object) (*kubevirtv1.VirtualMachine, error) {
	labels := map[string]string{
		clusterv1.ClusterNameLabel: o.GetLabels()[clusterv1.ClusterNameLabel], roleLabel: "worker",
		"kubevirt.io/vm": o.GetName(), "name": o.GetName(),
		"capk.cluster.x-k8s.io/kubevirt-machine-name":      o.GetName(),
		"capk.cluster.x-k8s.io/kubevirt-machine-namespace": o.GetNamespace(),
	}
	vm := &kubevirtv1.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: o.GetName(), Labels: labels},
	}
	spec, _, err := unstructured.NestedMap(o.Object, "spec", "virtualMachineTemplate", "spec")
	if err != nil {
		return nil, err
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(spec, &vm.Spec); err != nil {
		return nil, err
	}
	vm.Spec.Template.ObjectMeta.Labels = labels
	return vm, nil
}

func isReady(vmi *kubevirtv1.VirtualMachineInstance) bool {
	return slices.ContainsFunc(vmi.Status.Conditions, func(c kubevirtv1.VirtualMachineInstanceCondition) bool {
		return c.Type == kubevirtv1.VirtualMachineInstanceReady && c.Status == corev1.ConditionTrue
	})
}

// tenantClient connects to the cluster that a KubevirtMachine belongs to.
func (p provider) tenantClient(ctx context.Context, o *object) (client.Client, error) {
	secret := &corev1.Secret{}
	name := o.GetLabels()[clusterv1.ClusterNameLabel] + "-kubeconfig"
	if err := p.Get(ctx, client.ObjectKey{Namespace: o.GetNamespace(), Name: name}, secret); err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data["value"])
	if err != nil {
		return nil, err
	}
	// The management cluster's mapper knows the built-in kinds too, and saves a discovery for each client.
	return client.New(config, client.Options{Mapper: p.RESTMapper()})
}

// report gives the provider ID to the KubevirtMachine and to its Node, by which Cluster API matches the two.
func (p provider) report(ctx context.Context, o *object, tenant client.Client) error {
	withID := mergePatch(`{"spec": {"providerID": "kubevirt://%s"}}`, o.GetName())
	if id, _, _ := unstructured.NestedString(o.Object, "spec", "providerID"); id == "" {
		if err := p.Patch(ctx, o, withID); err != nil {
			return err
		}
	}
	if err := p.setReady(ctx, o, true); err != nil {
		return err
	}
	node := &corev1.Node{}
	if err := tenant.Get(ctx, client.ObjectKey{Name: o.GetName()}, node); err != nil || node.Spec.ProviderID != "" {
		return client.IgnoreNotFound(err)
	}
	return tenant.Patch(ctx, node, withID)
}
