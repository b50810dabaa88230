package lab

import (
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// VMI is KubeVirt's running virtual machine.
type VMI = kubevirtv1.VirtualMachineInstance

// VM is a VMI and, after Join, the tenant Node in it.
type VM struct {
	Tenant *Tenant
	// Name is the VMI's, and Node the tenant Node's.
	Name, Node string
	UID        types.UID
	// Host, IPv4 and IPv6 are where checks expect the VM to be.
	Host, IPv4, IPv6 string

	labels map[string]string
}

// NewVM creates a running worker VMI, as Cluster API Provider KubeVirt labels it, on the next host.
// The VM takes its name, host and addresses from the VMI and its first interface after edits.
func (t *Tenant) NewVM(edits ...func(*VMI)) *VM {
	t.Fleet.T.Helper()
	ipv4, ipv6 := t.Fleet.Lab.podAddresses()
	vmi := &VMI{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: t.VMNamespace, Name: t.Fleet.Lab.Unique(t.Name + "-vm"),
			Labels: map[string]string{ClusterNameLabel: t.Name, "cluster.x-k8s.io/role": "worker"},
		},
		Spec: kubevirtv1.VirtualMachineInstanceSpec{Networks: []kubevirtv1.Network{*kubevirtv1.DefaultPodNetwork()}},
		Status: kubevirtv1.VirtualMachineInstanceStatus{
			Phase: kubevirtv1.Running, NodeName: Host(len(t.VMs)), Interfaces: []kubevirtv1.VirtualMachineInstanceNetworkInterface{Interface("default", ipv4, ipv6)},
		},
	}
	vmi.Spec.Domain.Devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultMasqueradeNetworkInterface()}
	t.Fleet.Create(t.Fleet.Lab.Infra, apply(vmi, edits))
	vm := &VM{Tenant: t, Name: vmi.Name, Node: vmi.Name, UID: vmi.UID, Host: vmi.Status.NodeName, labels: vmi.Labels}
	if len(vmi.Status.Interfaces) > 0 {
		for _, address := range vmi.Status.Interfaces[0].IPs {
			if strings.Contains(address, ":") {
				vm.IPv6 = address
			} else {
				vm.IPv4 = address
			}
		}
	}
	t.VMs = append(t.VMs, vm)
	return vm
}

// Interface returns the status of a declared network's interface.
func Interface(network string, addresses ...string) kubevirtv1.VirtualMachineInstanceNetworkInterface {
	status := kubevirtv1.VirtualMachineInstanceNetworkInterface{Name: network, InfoSource: "domain"}
	for _, address := range addresses {
		if address != "" {
			status.IPs = append(status.IPs, address)
			status.IP = status.IPs[0]
		}
	}
	return status
}

func (l *Lab) podAddresses() (ipv4, ipv6 string) {
	n := l.placed.Add(1)
	return fmt.Sprintf("10.%d.%d.%d", 128+n>>16, n>>8&255, n&255), fmt.Sprintf("fd00:128::%x:%x", 1+n>>16, n&0xffff)
}

// Edit changes the VMI, its status included.
func (vm *VM) Edit(edit func(*VMI)) {
	f := vm.Tenant.Fleet
	f.T.Helper()
	Edit(f, f.Lab.Infra, vm.Tenant.VMNamespace, vm.Name, edit)
}

// Migrate writes the end of a live migration: the next host, and the addresses of a new Pod.
func (vm *VM) Migrate() {
	vm.Tenant.Fleet.T.Helper()
	next := 0
	for i := range Hosts {
		if Host(i) == vm.Host {
			next = i + 1
		}
	}
	ipv4, ipv6 := vm.Tenant.Fleet.Lab.podAddresses()
	vm.MoveTo(Host(next), ipv4, ipv6)
}

// MoveTo sets the VMI's host and addresses in one write. An address may be empty.
func (vm *VM) MoveTo(host, ipv4, ipv6 string) {
	vm.Tenant.Fleet.T.Helper()
	vm.Host, vm.IPv4, vm.IPv6 = host, ipv4, ipv6
	vm.Edit(func(vmi *VMI) {
		vmi.Status.NodeName = host
		vmi.Status.Interfaces = []kubevirtv1.VirtualMachineInstanceNetworkInterface{Interface(vmi.Spec.Networks[0].Name, ipv4, ipv6)}
	})
}

// Delete deletes the VMI.
func (vm *VM) Delete() {
	f := vm.Tenant.Fleet
	f.T.Helper()
	f.Delete(f.Lab.Infra, &VMI{ObjectMeta: vm.meta()})
}

// CreateVirtualMachine creates the VirtualMachine that outlives the VMI when the VM is stopped.
func (vm *VM) CreateVirtualMachine() *kubevirtv1.VirtualMachine {
	f := vm.Tenant.Fleet
	f.T.Helper()
	machine := &kubevirtv1.VirtualMachine{ObjectMeta: vm.meta(), Spec: kubevirtv1.VirtualMachineSpec{
		Template: &kubevirtv1.VirtualMachineInstanceTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: vm.labels}},
	}}
	f.Create(f.Lab.Infra, machine)
	return machine
}

// CreateLauncherPod creates the ready virt-launcher Pod that has the VM's host and addresses.
func (vm *VM) CreateLauncherPod() *corev1.Pod {
	f := vm.Tenant.Fleet
	f.T.Helper()
	pod := &corev1.Pod{ObjectMeta: vm.meta(), Spec: corev1.PodSpec{NodeName: vm.Host, Containers: []corev1.Container{{Name: "compute", Image: "virt-launcher"}}}}
	pod.Name = f.Lab.Unique("virt-launcher-" + vm.Name)
	maps.Copy(pod.Labels, map[string]string{
		kubevirtv1.AppLabel: "virt-launcher", kubevirtv1.CreatedByLabel: string(vm.UID), kubevirtv1.VirtualMachineNameLabel: vm.Name,
	})
	pod.Annotations = map[string]string{kubevirtv1.DomainAnnotation: vm.Name}
	pod.OwnerReferences = []metav1.OwnerReference{
		*metav1.NewControllerRef(&metav1.ObjectMeta{Name: vm.Name, UID: vm.UID}, kubevirtv1.VirtualMachineInstanceGroupVersionKind),
	}
	f.Create(f.Lab.Infra, pod)
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	for _, address := range vm.Addresses() {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: address})
		pod.Status.PodIP = pod.Status.PodIPs[0].IP
	}
	f.Must(f.Lab.Infra.Status().Update(f.Context(), pod))
	return pod
}

// Addresses returns those of IPv4 and IPv6 that are set.
func (vm *VM) Addresses() []string { return Interface("", vm.IPv4, vm.IPv6).IPs }

func (vm *VM) meta() metav1.ObjectMeta {
	labels := map[string]string{}
	maps.Copy(labels, vm.labels)
	return metav1.ObjectMeta{Namespace: vm.Tenant.VMNamespace, Name: vm.Name, Labels: labels}
}
