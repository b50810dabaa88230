//go:build linux && traffic

package traffic

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

// leavingVMAlone counts open connections while the announcing host's only backend leaves.
func leavingVMAlone(s *site) {
	s.Run()
	web, elected, spare := s.serveFromBothHosts()
	s.holdAndDrain(web, elected, spare, []*pod{elected})
}

// leavingVMBesideAnother counts open connections while one of the announcing host's two backends leaves.
func leavingVMBesideAnother(s *site) {
	s.Run()
	tenant := s.newTenant(lab.TenantOptions{}, 0, 0)
	leaving, staying := tenant.vms[0].startPod(), tenant.vms[1].startPod()
	web := s.serve(tenant.newService("web"), leaving, staying)
	if held := s.holdAndDrain(web, leaving, staying, []*pod{leaving, staying}); held.Cut+held.Failed > 0 {
		s.t.Errorf("a hold must leave open connections alone while the announcement stays: %v", held)
	}
}

// holdAndDrain lets a VM leave, and deletes it once its connections have had time to end. kvfleet
// holds the VM back at once. Beside that, a Service with a slice written here drains the VM until its
// deletion. It prints the fate of the connections to both, and returns that of kvfleet's.
func (s *site) holdAndDrain(web *frontend, leaving, staying *pod, answering []*pod) network.ConnectionCounts {
	const lifetime = 2 * time.Second
	draining, service := s.addInfraService(web, func(*corev1.Service) {}, func(service *corev1.Service) {
		s.Create(s.Lab.Infra, sliceFor(service, leaving.vm, staying.vm))
	})
	setLeavingVM := func(serving bool) {
		lab.Edit(s.Fleet, s.Lab.Infra, service.Namespace, service.Name, func(slice *discoveryv1.EndpointSlice) {
			slice.Endpoints[0].Conditions = discoveryv1.EndpointConditions{
				Ready: new(false), Serving: &serving, Terminating: new(true),
			}
		})
	}
	s.Eventually(draining.reaches(answering...))
	toHeld := network.NewConnections(s.t, s.client, web.addresses[0], lifetime)
	toDraining := network.NewConnections(s.t, s.client, draining.addresses[0], lifetime)
	time.Sleep(lifetime)

	leaving.vm.EditNode(func(node *corev1.Node) { node.Labels[corev1.LabelNodeExcludeBalancers] = "true" })
	setLeavingVM(true)
	s.Eventually(web.reaches(staying))
	time.Sleep(3 * lifetime)

	leaving.vm.BeginDeletion()
	setLeavingVM(false)
	time.Sleep(time.Second)
	leaving.vm.net.Freeze(s.t)
	s.Eventually(draining.reaches(staying))
	toDraining.Abandon()
	held := toHeld.Stop()
	s.figure("a leaving VM that is held:  %v", held)
	s.figure("a leaving VM that drains: %v", toDraining.Stop())
	return held
}

// sliceFor returns a slice with the Service's name, in which all the VMs are ready.
func sliceFor(service *corev1.Service, vms ...*vm) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: service.Namespace, Name: service.Name,
			Labels: map[string]string{discoveryv1.LabelServiceName: service.Name},
		},
		AddressType: discoveryv1.AddressTypeIPv4,
	}
	for _, port := range service.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{
			Name: &port.Name, Protocol: &port.Protocol, Port: &port.TargetPort.IntVal,
		})
	}
	for _, v := range vms {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{v.IPv4}, NodeName: &v.Host})
	}
	return slice
}
