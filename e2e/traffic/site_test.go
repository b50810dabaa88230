//go:build linux && traffic

package traffic

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

// site is one scenario's own: an installation of kvfleet, its tenants, and a client on the LAN.
type site struct {
	*lab.Fleet
	t      *testing.T
	infra  *infra
	client *network.Client
}

func (i *infra) newSite(t *testing.T) *site {
	s := &site{Fleet: i.NewFleet(t), t: t, infra: i, client: &network.Client{Node: i.newNode(t, i.Unique("client"))}}
	i.lan.Join(t, s.client.Node, serviceRanges...)
	for _, host := range i.hosts {
		host.RouteToLAN(t, s.client.Prefixes()...)
	}
	return s
}

// tenant is a guest cluster whose VMs and pods carry packets.
type tenant struct {
	*lab.Tenant
	site *site
	vms  []*vm
}

// newTenant makes a tenant with one VM on each of the hosts that the indexes name.
func (s *site) newTenant(options lab.TenantOptions, hosts ...int) *tenant {
	t := &tenant{Tenant: s.BuildTenant(options).AnnounceBySecret(), site: s}
	for _, index := range hosts {
		t.addVM(s.infra.hosts[index])
	}
	return t
}

// pod is a Pod object and the namespace of its echo server.
type pod struct {
	*corev1.Pod
	vm       *vm
	net      *network.Node
	stopEcho func()
}

// startPod does a kubelet's work: it starts an echo server, and then reports its Pod as ready.
func (v *vm) startPod() *pod {
	t, s := v.tenant, v.tenant.site
	node := s.infra.newNode(s.t, s.Lab.Unique("pod"))
	network.Link(s.t, v.net, node)
	node.Route(s.t, v.net, anywhere...)
	for _, peer := range t.vms {
		if peer != v {
			peer.net.Route(s.t, v.net, node.Prefixes()...)
		}
	}
	p := &pod{Pod: podObject(t.Home, node.Name), vm: v, net: node, stopEcho: node.Echo(s.t)}
	s.t.Cleanup(p.stopEcho)

	p.Labels, p.Spec.NodeName = map[string]string{"app": "echo"}, v.Node
	s.Create(t.Server, p.Pod)
	p.Status.Phase = corev1.PodRunning
	p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	for _, address := range texts(node.Addrs) {
		p.Status.PodIPs = append(p.Status.PodIPs, corev1.PodIP{IP: address})
	}
	s.Must(t.Server.Status().Update(s.Context(), p.Pod))
	return p
}

// setReady reports the result of the Pod's readiness probe.
func (p *pod) setReady(status corev1.ConditionStatus) {
	t := p.vm.tenant
	lab.EditStatus(t.Fleet, t.Server, p.Namespace, p.Name, func(pod *corev1.Pod) {
		pod.Status.Conditions[0].Status = status
	})
}

// terminate deletes the Pod. It goes on serving, as during a preStop hook, until exit.
func (p *pod) terminate() {
	p.vm.tenant.site.Delete(p.vm.tenant.Server, p.DeepCopy())
}

func (p *pod) exit() {
	t := p.vm.tenant
	p.stopEcho()
	t.site.Must(t.Server.Delete(t.site.Context(), p.DeepCopy(), client.GracePeriodSeconds(0)))
}

func podObject(namespace, name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "unused"}}},
	}
}

// newService creates a Local Service for all the tenant's pods, on port 80 of TCP and UDP.
func (t *tenant) newService(name string, edits ...func(*corev1.Service)) *lab.Service {
	selectPods := func(service *corev1.Service) { service.Spec.Selector = map[string]string{"app": "echo"} }
	return t.NewService(name, append([]func(*corev1.Service){selectPods, onPort(80)}, edits...)...)
}

func onPort(port int32) func(*corev1.Service) {
	return func(service *corev1.Service) {
		target := intstr.FromInt32(network.EchoPort)
		service.Spec.Ports = []corev1.ServicePort{
			{Name: "http", Protocol: corev1.ProtocolTCP, Port: port, TargetPort: target},
			{Name: "udp", Protocol: corev1.ProtocolUDP, Port: port, TargetPort: target},
		}
	}
}

// remove deletes Services without retaining their addresses, and waits until their twins are gone.
func (s *site) remove(services ...*lab.Service) {
	s.t.Helper()
	for _, service := range services {
		lab.Edit(s.Fleet, service.Tenant.Server, service.Namespace, service.Name, annotated(retainKey, "false"))
		service.Delete()
		s.Eventually(service.Gone, service.NoTwin)
	}
}

func texts(addrs []netip.Addr) []string {
	var texts []string
	for _, addr := range addrs {
		texts = append(texts, addr.String())
	}
	return texts
}
