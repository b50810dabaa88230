package scenarios

import (
	"errors"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestEndpointsFollowThePodsOnEachVM(t *testing.T) {
	s := newScene(t).serve()
	a, b, c := s.vms[0], s.vms[1], s.vms[2]
	type (
		pods = []lab.Pod
		vms  = []*lab.VM
	)
	terminated := c.DrainingPod()
	terminated.Conditions.Serving = new(false)
	for _, step := range []struct {
		name            string
		pods            pods
		ready, draining vms
	}{
		{"two pods on a VM make one endpoint", pods{c.ReadyPod(), c.ReadyPod()}, vms{c}, nil},
		{"an unready pod gets no traffic", pods{a.ReadyPod(), b.UnreadyPod()}, vms{a}, nil},
		{"one ready pod outweighs the others", pods{b.DrainingPod(), b.ReadyPod(), b.UnreadyPod()}, vms{b}, nil},
		{"a terminating pod drains while it serves", pods{a.ReadyPod(), b.DrainingPod(), terminated}, vms{a}, vms{b}},
		{"unset conditions mean ready", pods{{Node: c.Node}}, vms{c}, nil},
		{"a pod without a Node is skipped", pods{a.ReadyPod(), {}}, vms{a}, nil},
		{"no pods, no endpoints", nil, nil, nil},
	} {
		t.Log(step.name)
		s.Eventually(s.web.SetPods(step.pods...).RoutesAre(step.ready, step.draining))
	}
}

func TestEndpointsSpanAllSlicesOfTheTenantService(t *testing.T) {
	s := newScene(t).serve()
	extra := s.web.Slice("extra", corev1.IPv4Protocol, s.vms[0].UnreadyPod(), s.vms[2].ReadyPod())
	s.web.PutSlice(extra)
	s.Eventually(s.web.RoutesTo(s.vms...))
	s.Delete(s.tenant.Server, extra)
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))
}

func TestEachFamilyHasItsOwnPods(t *testing.T) {
	s := newScene(t, lab.DualStack).serve()
	s.web.PutSlice(s.web.Slice("main", corev1.IPv6Protocol, s.vms[0].ReadyPod()))
	s.vms[1].IPv6 = "" // no route is expected to it
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))
}

func TestSliceHasTheAgreedShape(t *testing.T) {
	s := newScene(t, func(service *corev1.Service) { service.Spec.Ports[0].Name = "" }).serve()
	vm := s.vms[0]
	s.movePods(vm)
	slice, labels := slicesOf(s.web)[0], s.web.TwinLabels()
	labels[mark], labels[discoveryv1.LabelManagedBy] = s.Instance, "kvfleet.io"
	labels[discoveryv1.LabelServiceName] = s.web.TwinName()
	target := slice.Endpoints[0].TargetRef
	s.Must(errors.Join(
		lab.Equal("name", slice.Name, s.web.TwinName()+"-ipv4-0"),
		lab.Equal("labels", slice.Labels, labels),
		lab.Equal(
			"port",
			&slice.Ports[0],
			&discoveryv1.EndpointPort{
				Name:     new(""),
				Protocol: new(corev1.ProtocolTCP),
				Port:     &s.web.Spec.Ports[0].NodePort,
			},
		),
		lab.Equal("addresses", slice.Endpoints[0].Addresses, []string{vm.IPv4}),
		lab.Equal("conditions", &slice.Endpoints[0].Conditions, new(vm.ReadyPod().Conditions)),
		lab.Equal(
			"target",
			[]string{target.Kind, target.Namespace, target.Name, string(target.UID)},
			[]string{"VirtualMachineInstance", s.Namespace, vm.Name, string(vm.UID)},
		),
	))
}

func TestLargeServiceSpansSlicesAndOneChangeWritesOne(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(0)
	for range 103 {
		tenant.NewVM() // with no Node, a pod's nodeName is taken for the VM's name
	}
	web := tenant.NewService("web").RunOn(tenant.VMs...)
	f.Run()
	f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs...), sliceManagers(web, "kvfleet.io", "kvfleet.io"))
	for _, slice := range slicesOf(web) {
		if len(slice.Endpoints) > 100 {
			t.Errorf("%s has %d endpoints", slice.Name, len(slice.Endpoints))
		}
	}

	f.Infra.ResetRequests()
	f.Eventually(web.RunOn(tenant.VMs[1:]...).RoutesTo(tenant.VMs[1:]...))
	f.Must(wrote(f.Infra, "update endpointslices")())
	f.Eventually(web.RunOn(tenant.VMs[:2]...).RoutesTo(tenant.VMs[:2]...))
}

func TestPlaceholderEndpointStandsForEveryReadyNode(t *testing.T) {
	s := newScene(t).serve()
	s.Eventually(s.web.SetPods(lab.Pod{}).RoutesTo(s.vms...))
	s.vms[0].SetNodeReady(corev1.ConditionFalse)
	s.Eventually(s.web.RoutesTo(s.vms[1:]...))
}

func TestLastEndpointsStayWhileTheirNodesAreSilent(t *testing.T) {
	s := newScene(t).serve()
	a, b := s.vms[0], s.vms[1]
	a.SetNodeReady(corev1.ConditionUnknown)
	b.SetNodeReady(corev1.ConditionUnknown)
	s.Consistently(quiet, s.web.RoutesTo(a, b)) // Kubernetes, too, marks the pods after their Nodes
	s.web.SetPods(a.UnreadyPod(), b.UnreadyPod())
	s.Consistently(quiet, s.web.RoutesTo(a, b))

	b.Delete()
	s.Eventually(s.web.RoutesTo(a))
	a.SetNodeReady(corev1.ConditionTrue)
	s.Eventually(s.web.RoutesTo())
}

func TestSlicesOfOtherManagersAreLeftAlone(t *testing.T) {
	s := newScene(t)
	s.serve(notRetaining(s.Fleet))
	foreign := &discoveryv1.EndpointSlice{
		AddressType: discoveryv1.AddressTypeIPv4,
		ObjectMeta: objectMeta(s.Namespace, "by-hand", map[string]string{
			discoveryv1.LabelServiceName: s.web.TwinName(), discoveryv1.LabelManagedBy: "example.com",
		}),
	}
	s.Create(s.Lab.Infra, foreign)
	s.movePods(s.vms[2])
	s.web.Delete()
	s.Eventually(s.web.Gone, sliceManagers(s.web, "example.com"), untouched(s.Lab.Infra, foreign))
}

func TestFailedSliceWritesAreRetried(t *testing.T) {
	s := newScene(t).serve()
	for i, code := range []int{http.StatusConflict, http.StatusTooManyRequests, http.StatusInternalServerError} {
		s.Infra.ResetRequests()
		s.Infra.Inject(lab.Status(code).Times(2).On("update", "endpointslices"))
		s.movePods(s.vms[i])
		if err := tried(s.Infra, 3, "update endpointslices")(); err != nil {
			t.Errorf("with status %d: %v", code, err)
		}
	}
}

func TestVMsAreFollowedWhileTheTenantIsDownEvenAcrossARestart(t *testing.T) {
	s := newScene(t).serve()
	a, b, c := s.vms[0], s.vms[1], s.vms[2]
	uninterrupted := s.web.Uninterrupted()
	s.tenant.Proxy.Down()
	s.Eventually(s.replica.Reports(0, "kvfleet_tenant_connected"), s.replica.Ready)
	s.web.RunOn(c)
	a.Migrate()
	s.Eventually(s.web.RoutesTo(a, b))

	s.replica.Stop()
	a.Migrate()
	s.Eventually(s.Run().Ready, s.web.RoutesTo(a, b))
	b.Delete()
	s.Eventually(s.web.RoutesTo(a))
	s.Consistently(pastGrace, s.web.RoutesTo(a))

	s.tenant.Proxy.Up()
	s.Eventually(s.web.RoutesTo(c))
	s.Must(uninterrupted())
}
