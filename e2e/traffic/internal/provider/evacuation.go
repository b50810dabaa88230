//go:build clusterapi

package provider

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// cordonedAnnotation is on a KubevirtMachine whose Node was cordoned for an evacuation.
const cordonedAnnotation = "example.com/cordoned"

func needsEvacuation(vmi *kubevirtv1.VirtualMachineInstance) bool {
	isExternal := ptr.Deref(vmi.Spec.EvictionStrategy, "") == kubevirtv1.EvictionStrategyExternal
	return isExternal && vmi.Status.EvacuationNodeName != "" && vmi.DeletionTimestamp == nil
}

// evacuate drains the tenant's Node, and deletes the VMI once only the pods of DaemonSets are left.
func (p provider) evacuate(
	ctx context.Context, o *object, vmi *kubevirtv1.VirtualMachineInstance, tenant client.Client,
) error {
	if err := setUnschedulable(ctx, tenant, vmi.Name, true); err != nil {
		return err
	}
	if err := p.Patch(ctx, o, mergePatch(`{"metadata": {"annotations": {%q: ""}}}`, cordonedAnnotation)); err != nil {
		return err
	}
	var pods corev1.PodList
	if err := tenant.List(ctx, &pods, client.MatchingFields{"spec.nodeName": vmi.Name}); err != nil {
		return err
	}
	drained := true
	for _, pod := range pods.Items {
		if owner := metav1.GetControllerOf(&pod); owner != nil && owner.Kind == "DaemonSet" {
			continue
		}
		drained = false
		if err := tenant.SubResource("eviction").Create(ctx, &pod, &policyv1.Eviction{}); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	if !drained {
		return nil
	}
	return p.Delete(ctx, vmi, client.PropagationPolicy(metav1.DeletePropagationForeground))
}

// uncordon ends an evacuation as soon as the next VMI is ready, which is before its guest has booted.
func (p provider) uncordon(
	ctx context.Context, o *object, vmi *kubevirtv1.VirtualMachineInstance, tenant client.Client,
) error {
	if _, cordoned := o.GetAnnotations()[cordonedAnnotation]; !cordoned || vmi.DeletionTimestamp != nil {
		return nil
	}
	if err := setUnschedulable(ctx, tenant, vmi.Name, false); err != nil {
		return err
	}
	return p.Patch(ctx, o, mergePatch(`{"metadata": {"annotations": {%q: null}}}`, cordonedAnnotation))
}

func setUnschedulable(ctx context.Context, tenant client.Client, name string, value bool) error {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	return tenant.Patch(ctx, node, mergePatch(`{"spec": {"unschedulable": %t}}`, value))
}
