//go:build linux && traffic

package traffic

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func localPolicy(s *site) {
	tenant := s.newTenant(lab.TenantOptions{}, 0, 1, 1)
	s.Run()
	first := tenant.vms[0].startPod()
	service := tenant.newService("web", lab.DualStack)
	announced, web := s.serve(service, first), s.balance(service)
	s.Eventually(announced.announcedBy(first.vm.host), web.entersBy(first.vm.host), web.reaches(first))
	s.Must(lab.Equal("IP families tried", len(web.addresses), len(s.client.Addrs)))
	if !s.infra.hasIPv6 {
		s.t.Log("this kernel has no IPv6 NAT, so only IPv4 is tried")
	}

	// The second pod shares its host with a VM that has none, which health checks cannot tell apart.
	second := tenant.vms[1].startPod()
	s.Eventually(web.reaches(first, second))
	for _, from := range web.client.Addrs {
		toBusyVM, toIdleVM := second.vm.net.CountPackets(s.t, from), tenant.vms[2].net.CountPackets(s.t, from)
		s.Must(web.reaches(first, second)())
		if busy, idle := toBusyVM(), toIdleVM(); busy == 0 || idle != 0 {
			s.t.Errorf("packets from %v: %d to the VM with a pod, %d to the one without", from, busy, idle)
		}
	}

	first.setReady(corev1.ConditionFalse)
	s.Eventually(web.entersBy(second.vm.host), web.reaches(second))
	s.Eventually(announced.announcedBy(second.vm.host), announced.reaches(second))
}

// clusterPolicy sends requests through a host and a VM that have no pod, and then switches to Local.
func clusterPolicy(s *site) {
	tenant := s.newTenant(lab.TenantOptions{}, 0, 1)
	s.Run()
	pod := tenant.vms[0].startPod()
	service := tenant.newService("web", lab.DualStack, lab.ClusterPolicy)
	web := s.balance(service)
	s.Eventually(web.entersBy(s.infra.hosts...), service.RoutesTo(tenant.VMs...), web.reaches(pod))

	service.Edit(func(service *corev1.Service) {
		service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	})
	s.Eventually(service.RoutesTo(pod.vm.VM))
	local := s.serve(service, pod)
	s.Must(lab.Equal("addresses after the switch", local.addresses, web.addresses))
}

// lookalikeTenants share an infra namespace and both hosts, and have the same names for their
// namespace, Service and Nodes, and the same node port.
func lookalikeTenants(s *site) {
	const nodePort = 10300
	home := s.Lab.Unique("shop")
	s.Run()
	var apart []lab.Check
	for _, server := range s.Lab.Tenants {
		tenant := s.newTenant(lab.TenantOptions{Server: server, Home: home}, 0, 1)
		pods := []*pod{tenant.vms[0].startPod(), tenant.vms[1].startPod()}
		service := tenant.newService("web", lab.DualStack, func(service *corev1.Service) {
			service.Spec.Ports[0].NodePort, service.Spec.Ports[1].NodePort = nodePort, nodePort
		})
		apart = append(apart, s.balance(service).reaches(pods...))
	}
	s.Eventually(apart...)
	s.Consistently(2*time.Second, apart...)
}
