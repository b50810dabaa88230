package scenarios

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const instanceID = "node.kubernetes.io/instance-id"

type interfaces = []kubevirtv1.VirtualMachineInstanceNetworkInterface

func TestMigrationIsFollowedInOneWriteWhenTheGuestResumes(t *testing.T) {
	s := newScene(t).serve()
	for _, vm := range []*lab.VM{s.vms[0], s.tenant.NewVM(lab.Bridge).Join(), s.tenant.NewVM(lab.Multus).Join()} {
		s.movePods(vm)
		s.Infra.ResetRequests()
		vm.BeginMigration().Fail()
		migration := vm.BeginMigration().Resume()
		s.Eventually(s.web.RoutesTo(vm), internalIPs(vm, vm.Addresses()...))
		migration.Complete()
		s.Consistently(quiet/2, wrote(s.Infra, "update endpointslices"))
	}
}

func TestVMIsSkippedUntilItRunsAndHasAnAddress(t *testing.T) {
	s := newScene(t).serve()
	booting := s.tenant.NewVM(func(vmi *lab.VMI) { vmi.Status.Interfaces = nil }).Join()
	scheduled := s.tenant.NewVM(func(vmi *lab.VMI) { vmi.Status.Phase = kubevirtv1.Scheduled }).Join()
	s.web.RunOn(s.vms[0], booting, scheduled)
	s.Eventually(
		s.web.RoutesTo(s.vms[0]),
		s.web.HasCondition(degraded, "EndpointsSkipped"),
		s.replica.Reports(2, "kvfleet_endpoints_skipped"),
	)

	booting.Migrate()
	scheduled.Edit(func(vmi *lab.VMI) { vmi.Status.Phase = kubevirtv1.Running })
	s.Eventually(
		s.web.RoutesTo(s.vms[0], booting, scheduled),
		s.web.HasCondition(degraded, ""),
		s.replica.Reports(0, "kvfleet_endpoints_skipped"),
	)

	booting.Edit(func(vmi *lab.VMI) { vmi.Status.Phase = kubevirtv1.Failed })
	scheduled.Delete()
	s.Eventually(s.web.RoutesTo(s.vms[0]))
}

func TestAddressThatBlinksOutIsKeptEvenAcrossARestart(t *testing.T) {
	s := newScene(t).serve()
	vm := s.tenant.NewVM(lab.Bridge).Join()
	s.movePods(vm)
	blinkAndMove := func(host string) {
		vm.Host = host
		vm.Edit(func(vmi *lab.VMI) { vmi.Status.Interfaces, vmi.Status.NodeName = nil, host })
		s.Eventually(s.web.RoutesTo(vm))
	}
	blinkAndMove(lab.Host(1))
	s.restart()
	blinkAndMove(lab.Host(2))
}

func multus(name string, isDefault bool) kubevirtv1.Network {
	return kubevirtv1.Network{
		Name: name,
		NetworkSource: kubevirtv1.NetworkSource{
			Multus: &kubevirtv1.MultusNetwork{NetworkName: name, Default: isDefault},
		},
	}
}

// wire gives a VMI these networks. The one called wanted gets the VM's address, among some that
// are unusable; the others and an interface inside the guest get decoys.
func wire(vm *lab.VM, wanted string, networks ...kubevirtv1.Network) {
	vm.Edit(func(vmi *lab.VMI) {
		vmi.Spec.Networks = networks
		vmi.Status.Interfaces = interfaces{
			{InterfaceName: "cilium_host", InfoSource: "guest-agent", IP: "192.0.2.1", IPs: []string{"192.0.2.1"}},
		}
		for _, network := range networks {
			addresses := []string{"192.0.2.2"}
			if network.Name == wanted {
				addresses = []string{"127.0.0.1", "169.254.0.7", "224.0.0.1", "0.0.0.0", vm.IPv4}
			}
			vmi.Status.Interfaces = append(vmi.Status.Interfaces, lab.Interface(network.Name, addresses...))
		}
	})
}

func podNetwork(name string) kubevirtv1.Network {
	return kubevirtv1.Network{Name: name, NetworkSource: kubevirtv1.NetworkSource{Pod: &kubevirtv1.PodNetwork{}}}
}

func TestAddressComesFromThePodNetworkElseTheDefaultElseTheFirst(t *testing.T) {
	s := newScene(t)
	wire(s.vms[0], "nic-0", multus("storage", false), podNetwork("nic-0"))
	wire(s.vms[1], "main", multus("storage", false), multus("main", true))
	wire(s.vms[2], "first", multus("first", false), multus("second", false))
	s.serve().Eventually(s.web.RunOn(s.vms...).RoutesTo(s.vms...))
}

func TestPolicyNamesTheNetwork(t *testing.T) {
	s := newScene(t)
	for _, vm := range s.vms[:2] {
		wire(vm, "front", podNetwork("default"), multus("front", false))
	}
	s.web.RunOn(s.vms...) // the third VM is not on that network
	s.serve(defaults(s.Fleet, "vms: {network: front}"))
}

func TestAddressOutsideThePolicysRangesIsRefused(t *testing.T) {
	s := newScene(t)
	s.serve(defaults(s.Fleet, "vms: {cidrs: [10.128.0.0/9]}"))
	s.vms[0].MoveTo(s.vms[0].Host, "192.0.2.7", "")
	s.Eventually(s.web.RoutesTo(s.vms[1]), s.web.HasEvent("EndpointsSkipped", "192.0.2.7"))
}

func TestNodeIsMatchedByProviderIDThenLabelThenNameThenHostnameThenUUID(t *testing.T) {
	s := newScene(t).serve()
	// Each Node also points at a decoy VM by the next way of matching, which must lose.
	decoy := func(edits ...func(*lab.VMI)) string { return s.tenant.NewVM(edits...).Name }
	hostname := func(name string) func(*lab.VMI) { return func(vmi *lab.VMI) { vmi.Spec.Hostname = name } }
	named := func(name string) func(*corev1.Node) {
		return func(node *corev1.Node) { node.Name, node.Spec.ProviderID = name, "" }
	}

	byProviderID := s.tenant.NewVM().Join(
		label[*corev1.Node](instanceID, decoy()),
		func(node *corev1.Node) { node.Name += ".example.com" },
	)
	byLabel := s.tenant.NewVM()
	byLabel.Join(named(decoy()), label[*corev1.Node](instanceID, byLabel.Name))
	byName := s.tenant.NewVM()
	decoy(hostname(byName.Name))
	byName.Join(named(byName.Name))
	guest := s.Lab.Unique("guest")
	byHostname := s.tenant.NewVM(hostname(guest)).Join(named(guest))

	byUUID := s.tenant.NewVM().Join(named(s.Lab.Unique("renamed")))
	byUUID.EditNodeStatus(func(node *corev1.Node) { node.Status.NodeInfo.SystemUUID = "7C1E52AB" })

	matched := []*lab.VM{byProviderID, byLabel, byName, byHostname, byUUID}
	s.Eventually(s.web.RunOn(matched...).RoutesTo(matched[:4]...))
	byUUID.Edit(func(vmi *lab.VMI) { vmi.Spec.Domain.Firmware = &kubevirtv1.Firmware{UUID: "7c1e52ab"} })
	s.Eventually(s.web.RoutesTo(matched...))
}
