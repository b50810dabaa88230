package lab

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// CreateLauncherPod creates the ready virt-launcher Pod that has the VM's host and addresses.
func (vm *VM) CreateLauncherPod() *corev1.Pod {
	vm.Tenant.Fleet.T.Helper()
	pod := vm.createLauncher(vm.Place(), true, nil)
	vm.Launcher = pod.Name
	vm.Edit(func(vmi *VMI) { noteActive(vmi, pod) })
	return pod
}

// createLauncher creates the Pod for a guest at place, and then gives it its addresses.
func (vm *VM) createLauncher(place Place, ready bool, labels map[string]string) *corev1.Pod {
	f := vm.Tenant.Fleet
	f.T.Helper()
	pod := &corev1.Pod{ObjectMeta: vm.meta(), Spec: corev1.PodSpec{
		NodeName: place.Host, Containers: []corev1.Container{{Name: "compute", Image: "virt-launcher"}},
	}}
	pod.Name = f.Lab.Unique("virt-launcher-" + vm.Name)
	maps.Copy(pod.Labels, labels)
	maps.Copy(pod.Labels, map[string]string{
		kubevirtv1.AppLabel: "virt-launcher", kubevirtv1.CreatedByLabel: string(vm.UID),
		kubevirtv1.VirtualMachineNameLabel: vm.Name,
	})
	pod.Annotations = map[string]string{kubevirtv1.DomainAnnotation: vm.Name}
	pod.OwnerReferences = []metav1.OwnerReference{
		*metav1.NewControllerRef(&metav1.ObjectMeta{Name: vm.Name, UID: vm.UID},
			kubevirtv1.VirtualMachineInstanceGroupVersionKind),
	}
	f.Create(f.Lab.Infra, pod)

	if vm.wiring == bridgedToMultus {
		place.IPv4, place.IPv6 = f.Lab.podAddresses()
	}
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning}
	podReady(ready)(pod)
	for _, address := range place.Addresses() {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: address})
		pod.Status.PodIP = pod.Status.PodIPs[0].IP
	}
	f.Must(f.Lab.Infra.Status().Update(f.Context(), pod))
	return pod
}

func noteActive(vmi *VMI, pod *corev1.Pod) {
	if vmi.Status.ActivePods == nil {
		vmi.Status.ActivePods = map[types.UID]string{}
	}
	vmi.Status.ActivePods[pod.UID] = pod.Spec.NodeName
}

// editLauncher changes the status of a launcher. An empty name stands for one that the test left out.
func (vm *VM) editLauncher(name string, edit func(*corev1.Pod)) {
	f := vm.Tenant.Fleet
	f.T.Helper()
	if name != "" {
		EditStatus(f, f.Lab.Infra, vm.Tenant.VMNamespace, name, edit)
	}
}

func podReady(ready bool) func(*corev1.Pod) {
	status := corev1.ConditionFalse
	if ready {
		status = corev1.ConditionTrue
	}
	return func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: status}}
	}
}

// podEnded leaves the addresses in the status, as a kubelet does.
func podEnded(phase corev1.PodPhase) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Status.Phase = phase
		podReady(false)(pod)
	}
}

// Pause reports that the guest is frozen. Its launcher then stops being ready.
func (vm *VM) Pause() {
	vm.Tenant.Fleet.T.Helper()
	vm.Edit(func(vmi *VMI) {
		vmi.Status.Conditions = append(vmi.Status.Conditions, kubevirtv1.VirtualMachineInstanceCondition{
			Type: kubevirtv1.VirtualMachineInstancePaused, Status: corev1.ConditionTrue, Reason: "PausedByUser",
			LastTransitionTime: metav1.Now(),
		})
	})
	vm.editLauncher(vm.Launcher, podReady(false))
}

// Unpause undoes Pause.
func (vm *VM) Unpause() {
	vm.Tenant.Fleet.T.Helper()
	vm.Edit(func(vmi *VMI) { removeCondition(vmi, kubevirtv1.VirtualMachineInstancePaused) })
	vm.editLauncher(vm.Launcher, podReady(true))
}

func removeCondition(vmi *VMI, conditionType kubevirtv1.VirtualMachineInstanceConditionType) {
	hasType := func(c kubevirtv1.VirtualMachineInstanceCondition) bool { return c.Type == conditionType }
	vmi.Status.Conditions = slices.DeleteFunc(vmi.Status.Conditions, hasType)
}

// SetReady sets the VMI's condition Ready and its launcher's, as the result of a readiness probe does.
func (vm *VM) SetReady(status corev1.ConditionStatus) {
	vm.Tenant.Fleet.T.Helper()
	vm.editLauncher(vm.Launcher, podReady(status == corev1.ConditionTrue))
	vm.Edit(func(vmi *VMI) {
		removeCondition(vmi, kubevirtv1.VirtualMachineInstanceReady)
		vmi.Status.Conditions = append(vmi.Status.Conditions, kubevirtv1.VirtualMachineInstanceCondition{
			Type: kubevirtv1.VirtualMachineInstanceReady, Status: status, LastTransitionTime: metav1.Now(),
		})
	})
}

// Restart deletes the VMI, and starts one of the same name with a launcher on the next host. The Node
// stays as the earlier boot left it, until ReportBoot.
func (vm *VM) Restart() {
	f := vm.Tenant.Fleet
	f.T.Helper()
	earlier, err := Get[VMI](f.Lab.Infra, vm.Tenant.VMNamespace, vm.Name)
	f.Must(err)
	place := vm.NextPlace("")
	vm.Delete()

	vmi := &VMI{ObjectMeta: vm.meta(), Spec: earlier.Spec}
	vmi.Status.Phase = kubevirtv1.Scheduling
	vmi.Status.Interfaces = append(vmi.Status.Interfaces, Interface(vmi.Spec.Networks[0].Name))
	f.Create(f.Lab.Infra, vmi)
	vm.UID, vm.Host, vm.IPv4, vm.IPv6 = vmi.UID, place.Host, place.IPv4, place.IPv6
	vm.CreateLauncherPod()
	vm.Edit(func(vmi *VMI) {
		vmi.Status.Phase, vmi.Status.NodeName = kubevirtv1.Running, place.Host
		vmi.Status.Interfaces[0] = Interface(vmi.Spec.Networks[0].Name, place.Addresses()...)
	})
}

// BeginDeletion deletes the VMI, which KubeVirt's finalizer keeps while the guest shuts down.
func (vm *VM) BeginDeletion() {
	f := vm.Tenant.Fleet
	f.T.Helper()
	vm.Edit(func(vmi *VMI) { vmi.Finalizers = []string{kubevirtv1.VirtualMachineInstanceFinalizer} })
	f.Delete(f.Lab.Infra, &VMI{ObjectMeta: vm.meta()})
	if vm.Launcher != "" {
		f.Delete(f.Lab.Infra, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: vm.Tenant.VMNamespace, Name: vm.Launcher},
		})
	}
	vm.deleting = true
}

// Delete plays what is left of a deletion: the guest shuts down, its launchers go, and then the VMI.
// A VMI that has no launcher goes in one write.
func (vm *VM) Delete() {
	f := vm.Tenant.Fleet
	f.T.Helper()
	if vm.Launcher == "" && !vm.deleting {
		f.Delete(f.Lab.Infra, &VMI{ObjectMeta: vm.meta()})
		return
	}
	if !vm.deleting {
		vm.BeginDeletion()
	}
	vm.Edit(func(vmi *VMI) {
		vmi.Status.Phase = kubevirtv1.Succeeded
		vmi.Status.Interfaces = []kubevirtv1.VirtualMachineInstanceNetworkInterface{{Name: vmi.Spec.Networks[0].Name}}
	})
	f.Must(f.Lab.Infra.DeleteAllOf(f.Context(), &corev1.Pod{}, client.InNamespace(vm.Tenant.VMNamespace),
		client.MatchingLabels{kubevirtv1.CreatedByLabel: string(vm.UID)}, client.GracePeriodSeconds(0)))
	vm.Edit(func(vmi *VMI) { vmi.Finalizers = nil })
	vm.Launcher, vm.deleting = "", false
}
