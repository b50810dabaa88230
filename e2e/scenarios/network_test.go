package scenarios

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	networkStatus  = "k8s.v1.cni.cncf.io/network-status"
	ovnPodNetworks = "k8s.ovn.org/pod-networks"
)

// onLAN starts a VM and its Node at this address of a Multus network without IPAM.
func onLAN(tenant *lab.Tenant, address string) *lab.VM {
	vm := tenant.NewVM(lab.Multus)
	vm.MoveTo(vm.Host, address, "")
	vm.CreateLauncherPod()
	return vm.Join()
}

func annotateLauncher(vm *lab.VM, key, value string) {
	f := vm.Tenant.Fleet
	f.T.Helper()
	lab.Edit(f, f.Lab.Infra, vm.Tenant.VMNamespace, vm.Launcher, annotate[*corev1.Pod](key, value))
}

func TestGuestGetsNoEndpointAtAnothersAddress(t *testing.T) {
	const own, ofHost, inPodRange = "172.31.1.1", "172.31.2.1", "172.31.3.1"
	s := newScene(t)
	s.vms[0].CreateLauncherPod()
	host := &corev1.Node{
		ObjectMeta: objectMeta("", s.Lab.Unique("host"), nil),
		Spec:       corev1.NodeSpec{PodCIDR: "172.31.3.0/24"},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ofHost}}},
	}
	s.Create(s.Lab.Infra, host)
	tenant := s.NewTenant(0)
	vm := onLAN(tenant, own)
	service := tenant.NewService("web").RunOn(vm)
	s.serve()

	for _, foreign := range []string{s.vms[0].IPv4, lab.Addresses(s.twin())[0], inPodRange, ofHost} {
		vm.MoveTo(vm.Host, own, "")
		s.Eventually(service.RoutesTo(vm))
		vm.MoveTo(vm.Host, foreign, "")
		s.Eventually(service.RoutesTo())
	}
	s.Delete(s.Lab.Infra, host)
	s.Eventually(service.RoutesTo(vm), s.web.RoutesTo(s.vms[:2]...))
}

func TestAssignedAddressCountsAndPublishedOneStays(t *testing.T) {
	const static, assigned, madeUp = "172.31.4.1", "172.31.4.2", "172.31.4.3"
	s := newScene(t)
	tenant := s.NewTenant(0)
	vm := onLAN(tenant, static)
	service := tenant.NewService("web").RunOn(vm)
	s.serve().Eventually(service.RoutesTo(vm))

	s.replica.Stop()
	annotateLauncher(vm, networkStatus, `[{"name": "`+tenant.VMNamespace+`/tenants", "ips": ["`+assigned+`"]}]`)
	s.Run()
	second := tenant.NewService("second").RunOn(vm)
	s.Eventually(second.RoutesTo(vm), service.RoutesTo(vm))

	vm.MoveTo(vm.Host, madeUp, "")
	s.Eventually(service.RoutesTo())
	vm.MoveTo(vm.Host, assigned, "")
	s.Eventually(service.RoutesTo(vm))
}

func TestLeasePassesOnOnlyOnceTheFormerHoldersNodeIsSilent(t *testing.T) {
	const leased = "172.31.5.1"
	f := newFleet(t)
	first, second := f.NewTenant(0), f.NewTenant(0)
	former, next := onLAN(first, leased), onLAN(second, "172.31.5.2")
	shop, blog := first.NewService("shop").RunOn(former), second.NewService("blog").RunOn(next)
	replica := f.Run()
	f.Eventually(shop.RoutesTo(former), blog.RoutesTo(next))

	replica.Stop()
	former.Edit(func(vmi *lab.VMI) { vmi.Status.Interfaces = nil })
	next.MoveTo(next.Host, leased, "")
	f.Run()
	f.Eventually(blog.RoutesTo(), shop.RoutesTo(former))

	former.SetNodeReady(corev1.ConditionUnknown)
	f.Eventually(shop.RoutesTo(), blog.RoutesTo(next), internalIPs(next, leased))
}

func TestServicesAreToldWhatOVNKubernetesCannotDo(t *testing.T) {
	restrict := func(service *corev1.Service) { service.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"} }
	s := newScene(t, restrict)
	for _, vm := range s.vms {
		vm.CreateLauncherPod()
	}
	s.serve()

	annotateLauncher(s.vms[2], ovnPodNetworks, `{"default": {"role": "primary"}}`)
	s.Eventually(s.web.HasCondition(degraded, "SourceRangesNotEnforced"), s.web.HasAddress)
	refused := s.tenant.NewService("admin", restrict).RunOn(s.vms[0])
	s.Eventually(refused.HasCondition(ready, "SourceRangesNotEnforced"))
	s.Must(refused.NoTwin())

	refused.Edit(func(service *corev1.Service) { service.Spec.LoadBalancerSourceRanges = nil })
	s.Eventually(refused.HasAddress, refused.RoutesTo(s.vms[0]))
	annotateLauncher(s.vms[2], ovnPodNetworks,
		`{"default": {"role": "infrastructure-locked"}, "infra/blue": {"role": "primary"}}`)
	s.Eventually(refused.HasCondition(degraded, "LocalNotSupported"), refused.TwinHas(func(twin *corev1.Service) error {
		return lab.Equal("the selected cluster", twin.Spec.Selector[lab.ClusterNameLabel], s.tenant.Name)
	}))
}
