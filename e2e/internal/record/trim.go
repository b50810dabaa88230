package record

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

const networkStatusAnnotation = "k8s.v1.cni.cncf.io/network-status"

func trimMeta(meta metav1.ObjectMeta, annotations ...string) metav1.ObjectMeta {
	trimmed := metav1.ObjectMeta{UID: meta.UID, Labels: meta.Labels, DeletionTimestamp: meta.DeletionTimestamp}
	for _, key := range annotations {
		if value, found := meta.Annotations[key]; found {
			metav1.SetMetaDataAnnotation(&trimmed, key, value)
		}
	}
	return trimmed
}

func trimVMI(vmi *kubevirtv1.VirtualMachineInstance) *kubevirtv1.VirtualMachineInstance {
	trimmed := &kubevirtv1.VirtualMachineInstance{
		ObjectMeta: trimMeta(vmi.ObjectMeta),
		Spec:       kubevirtv1.VirtualMachineInstanceSpec{Networks: vmi.Spec.Networks},
		Status: kubevirtv1.VirtualMachineInstanceStatus{
			Phase: vmi.Status.Phase, NodeName: vmi.Status.NodeName, Interfaces: vmi.Status.Interfaces,
			ActivePods:     vmi.Status.ActivePods,
			MigrationState: vmi.Status.MigrationState.DeepCopy(),
		},
	}
	trimmed.Spec.Domain.Devices.Interfaces = vmi.Spec.Domain.Devices.Interfaces
	if firmware := vmi.Spec.Domain.Firmware; firmware != nil {
		trimmed.Spec.Domain.Firmware = &kubevirtv1.Firmware{UUID: firmware.UUID}
	}
	for _, condition := range vmi.Status.Conditions {
		if condition.Type == kubevirtv1.VirtualMachineInstanceReady ||
			condition.Type == kubevirtv1.VirtualMachineInstancePaused {
			trimmed.Status.Conditions = append(trimmed.Status.Conditions,
				kubevirtv1.VirtualMachineInstanceCondition{
					Type: condition.Type, Status: condition.Status, Reason: condition.Reason,
				})
		}
	}
	if state := trimmed.Status.MigrationState; state != nil {
		state.MigrationConfiguration, state.MigrationPolicyName, state.TargetDirectMigrationNodePorts = nil, nil, nil
	}
	return trimmed
}

func trimPod(pod *corev1.Pod) *corev1.Pod {
	trimmed := &corev1.Pod{
		ObjectMeta: trimMeta(pod.ObjectMeta, kubevirtv1.DomainAnnotation, networkStatusAnnotation),
		Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName},
		Status:     corev1.PodStatus{Phase: pod.Status.Phase, PodIP: pod.Status.PodIP, PodIPs: pod.Status.PodIPs},
	}
	trimmed.OwnerReferences = pod.OwnerReferences
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			trimmed.Status.Conditions = []corev1.PodCondition{{Type: condition.Type, Status: condition.Status}}
		}
	}
	return trimmed
}
