package lab

import (
	"fmt"
	"maps"
	"strings"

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
	// Launcher names the Pod that the guest runs in. It is empty until CreateLauncherPod or a migration.
	Launcher string

	wiring   wiring
	deleting bool
	labels   map[string]string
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
			Phase: kubevirtv1.Running, NodeName: Host(len(t.VMs)),
			Interfaces: []kubevirtv1.VirtualMachineInstanceNetworkInterface{Interface("default", ipv4, ipv6)},
		},
	}
	vmi.Spec.Domain.Devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultMasqueradeNetworkInterface()}
	t.Fleet.Create(t.Fleet.Lab.Infra, apply(vmi, edits))
	vm := &VM{
		Tenant: t, Name: vmi.Name, Node: vmi.Name, UID: vmi.UID, Host: vmi.Status.NodeName, labels: vmi.Labels,
		wiring: wiringOf(vmi),
	}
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

// Bridge is an edit for NewVM: the guest has its launcher's address, and keeps it through a
// migration, as on OVN-Kubernetes and Kube-OVN.
func Bridge(vmi *VMI) {
	vmi.Spec.Domain.Devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultBridgeNetworkInterface()}
}

// Multus is an edit for NewVM: the guest is bridged to a Multus network alone. It keeps its address
// through a migration, and no launcher has that address.
func Multus(vmi *VMI) {
	Bridge(vmi)
	vmi.Spec.Networks[0].NetworkSource = kubevirtv1.NetworkSource{
		Multus: &kubevirtv1.MultusNetwork{NetworkName: "tenants"},
	}
}

// wiring says how a guest's address relates to its launcher's.
type wiring int

const (
	masqueraded wiring = iota
	bridgedToPod
	bridgedToMultus
)

func wiringOf(vmi *VMI) wiring {
	interfaces := vmi.Spec.Domain.Devices.Interfaces
	switch {
	case len(vmi.Spec.Networks) > 0 && vmi.Spec.Networks[0].Multus != nil:
		return bridgedToMultus
	case len(interfaces) > 0 && interfaces[0].Bridge != nil:
		return bridgedToPod
	}
	return masqueraded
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

// MoveTo sets the host and addresses in the VMI's status with one write, as KubeVirt never does,
// and leaves the launcher where it is. An address may be empty.
func (vm *VM) MoveTo(host, ipv4, ipv6 string) {
	vm.Tenant.Fleet.T.Helper()
	vm.Host, vm.IPv4, vm.IPv6 = host, ipv4, ipv6
	vm.Edit(func(vmi *VMI) {
		vmi.Status.NodeName = host
		vmi.Status.Interfaces = []kubevirtv1.VirtualMachineInstanceNetworkInterface{
			Interface(vmi.Spec.Networks[0].Name, ipv4, ipv6),
		}
	})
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

// Addresses returns those of IPv4 and IPv6 that are set.
func (vm *VM) Addresses() []string { return vm.Place().Addresses() }

func (vm *VM) meta() metav1.ObjectMeta {
	labels := map[string]string{}
	maps.Copy(labels, vm.labels)
	return metav1.ObjectMeta{Namespace: vm.Tenant.VMNamespace, Name: vm.Name, Labels: labels}
}
