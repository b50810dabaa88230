//go:build linux && traffic

package traffic

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

// nftablesBehindMasquerade runs kube-proxy's nftables mode in a guest that has only its inner address.
// By default that mode opens node ports on the Node's address alone, which here is the launcher's.
func nftablesBehindMasquerade(s *site) {
	const nftables = "--proxy-mode=nftables"
	s.Run()
	tenant := s.newTenant(lab.TenantOptions{})
	v := tenant.launchVM(s.infra.hosts[0])
	launcher := v.net
	inner := []netip.Addr{netip.MustParseAddr("10.0.2.2"), netip.MustParseAddr("fd10:0:2::2")}
	v.net = network.NewNode(s.t, s.Lab.Unique("guest"), inner)
	launcher.Masquerade(s.t, v.net)
	v.join()
	v.startKubeProxy(nftables)
	pod := v.startPod()
	service := tenant.newService("web")
	web := s.expose(service)
	nodePort, healthPort := service.Spec.Ports[0].NodePort, service.Spec.HealthCheckNodePort

	s.Eventually(service.RoutesTo(v.VM), v.forwardsClusterIP(service), v.answers(lab.ProxyHealthPort, "200"))
	s.Must(lab.All(v.answers(nodePort, "refused"), v.answers(healthPort, "refused"), web.isDark)())
	s.Eventually(service.HasCondition("kvfleet.io/Degraded", "NodePortsClosed"),
		service.HasEvent("NodePortsClosed", "nodePortAddresses"))

	v.proxy.Kill()
	v.startKubeProxy(nftables, "--nodeport-addresses=0.0.0.0/0,::/0")
	s.Eventually(v.answers(healthPort, "200"), web.reaches(pod), service.HasCondition("kvfleet.io/Degraded", ""))

	// A migration changes the Node's address. The guest's rules must go on forwarding.
	v.EditNodeStatus(func(node *corev1.Node) { node.Status.Addresses[0].Address = "10.1.255.1" })
	s.Eventually(v.proxy.Logged("NodeIPs changed"))
	s.Consistently(settle, web.reaches(pod))
	s.figure("kube-proxy exits when its Node's address changes: %v", v.proxy.Exited() != nil)
}

// forwardsClusterIP holds once the VM's kube-proxy has written its rules for the Service and its pod.
func (v *vm) forwardsClusterIP(service *lab.Service) lab.Check {
	inside := &network.Client{Node: v.net}
	to := netip.AddrPortFrom(netip.MustParseAddr(service.Spec.ClusterIP), uint16(service.Spec.Ports[0].Port))
	return func() error { return inside.AskVia(v.tenant.site.Context(), "", network.TCP, to).Err }
}
