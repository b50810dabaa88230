package scenarios

import (
	"errors"
	"fmt"
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// portsCarriedOver holds when the twin has the Service's ports and sends each to its node port.
func portsCarriedOver(service *lab.Service) lab.Check {
	describe := func(port corev1.ServicePort, target intstr.IntOrString) string {
		port.TargetPort, port.NodePort = target, 0
		return port.String()
	}
	return service.TwinHas(func(twin *corev1.Service) error {
		var got, want []string
		for _, port := range twin.Spec.Ports {
			got = append(got, describe(port, port.TargetPort))
		}
		for _, port := range service.Spec.Ports {
			want = append(want, describe(port, intstr.FromInt32(port.NodePort)))
		}
		return lab.Equal("ports", got, want)
	})
}

func TestTwinHasTheAgreedShapeAndNothingElseOfTheService(t *testing.T) {
	s := newScene(t, annotated("example.com/note", "private"), func(service *corev1.Service) {
		service.Labels = map[string]string{"team": "web", lab.ClusterNameLabel: "someone-else"}
		service.Spec.ExternalIPs = []string{"192.0.2.53"}
		service.Spec.Ports[0].AppProtocol = new("kubernetes.io/h2c")
	}).serve()
	twin, labels := s.twin(), s.web.TwinLabels()
	labels[mark] = s.Instance
	s.Must(errors.Join(
		lab.Equal("labels", twin.Labels, labels),
		lab.Equal("annotation", twin.Annotations["example.com/note"], ""),
		lab.Equal("selector", twin.Spec.Selector, nil),
		lab.Equal("policy", twin.Spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyLocal),
		lab.Equal("externalIPs", twin.Spec.ExternalIPs, nil),
		portsCarriedOver(s.web)(),
		finalizers(s.web, finalizer)(),
	))
}

func TestTenantsWithEqualNamesAndPortsStayApart(t *testing.T) {
	s := newScene(t, func(service *corev1.Service) {
		// An API server picks the lowest ports of its range last, so these two are free.
		service.Spec.Ports[0].NodePort, service.Spec.HealthCheckNodePort = 10001, 10002
	})
	neighbour := s.BuildTenant(lab.TenantOptions{Server: s.Lab.Tenants[1], Home: s.tenant.Home}).AnnounceByCluster()
	vm := neighbour.NewVM().Join(func(node *corev1.Node) { node.Name = s.vms[0].Node })
	alike := neighbour.NewService("web", func(service *corev1.Service) {
		service.Spec.Ports, service.Spec.HealthCheckNodePort = s.web.Spec.Ports, s.web.Spec.HealthCheckNodePort
	}).RunOn(vm)
	s.serve()
	s.Eventually(alike.HasAddress, alike.RoutesTo(vm), s.web.RoutesTo(s.vms[:2]...))

	alike.Delete()
	s.Eventually(alike.Gone, alike.Parked)
	s.Must(s.web.RoutesTo(s.vms[:2]...)())
	s.web.Delete() // frees the ports for a repeated run
	s.Eventually(s.web.Gone)
}

func TestEditsAndRemovalsReachTheTwinInPlace(t *testing.T) {
	s := newScene(t).serve()
	uninterrupted, original := s.web.Uninterrupted(), s.web.Spec.DeepCopy()
	carriedOver := s.web.TwinHas(func(twin *corev1.Service) error {
		return errors.Join(
			lab.Equal("source ranges", twin.Spec.LoadBalancerSourceRanges, s.web.Spec.LoadBalancerSourceRanges),
			lab.Equal("affinity", twin.Spec.SessionAffinity, s.web.Spec.SessionAffinity),
			lab.Equal("affinity's time-out", twin.Spec.SessionAffinityConfig, s.web.Spec.SessionAffinityConfig),
		)
	})

	s.web.Edit(func(service *corev1.Service) {
		service.Spec.Ports = append(
			service.Spec.Ports,
			corev1.ServicePort{Name: "quic", Port: 443, Protocol: corev1.ProtocolUDP, AppProtocol: new("h3")},
		)
		service.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
		service.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
		service.Spec.SessionAffinityConfig = &corev1.SessionAffinityConfig{
			ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: new(int32(60))},
		}
	})
	s.Eventually(carriedOver, portsCarriedOver(s.web), s.web.RunOn(s.vms[:2]...).RoutesTo(s.vms[:2]...))

	s.web.Edit(func(service *corev1.Service) { service.Spec = *original })
	s.Eventually(carriedOver, portsCarriedOver(s.web), s.web.RunOn(s.vms[:2]...).RoutesTo(s.vms[:2]...))
	s.Must(uninterrupted())
}

func TestWhatOthersPutOnTheTwinStays(t *testing.T) {
	s := newScene(t, annotated("example.com/mine", "1")).serve("--allow-annotation=example.com/*")
	s.web.EditTwin(func(twin *corev1.Service) {
		twin.Labels["billing"] = "team-a"
		maps.Copy(
			twin.Annotations,
			map[string]string{"metallb.io/ip-allocated-from-pool": "main", "example.com/operators": "2"},
		)
	})
	s.web.Edit(annotated("example.com/mine", ""))
	s.Eventually(
		twinAnnotation(s.web, "example.com/mine", ""),
		twinLabel(s.web, "billing", "team-a"),
		twinAnnotation(
			s.web,
			"metallb.io/ip-allocated-from-pool",
			"main",
		),
		twinAnnotation(s.web, "example.com/operators", "2"),
	)
}

func TestTrafficPolicySwitchesWithoutAGapOrLeftovers(t *testing.T) {
	s := newScene(t, lab.ClusterPolicy)
	if !s.Lab.HasControllers {
		t.Skip("needs kube-controller-manager to fill a Service that has a selector")
	}
	for _, vm := range s.vms {
		vm.CreateLauncherPod()
	}
	s.Run(defaults(s.Fleet, "endpoints: {cluster: Selector}"))
	bySelector := lab.All(
		twinSelector(s.web, s.tenant.Workers()),
		s.web.RoutesTo(s.vms...),
		sliceManagers(s.web, "endpointslice-controller.k8s.io"),
	)
	s.Eventually(bySelector, s.web.HasAddress)
	uninterrupted := s.web.Uninterrupted()

	s.web.Edit(func(service *corev1.Service) {
		service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	})
	byPods := lab.All(
		twinSelector(s.web, nil),
		s.web.RoutesTo(s.vms[:2]...),
		sliceManagers(s.web, "kvfleet.io"),
		func() error {
			kept, err := s.Lab.Infra.Clientset.CoreV1().Endpoints(s.Namespace).
				Get(s.Context(), s.web.TwinName(), metav1.GetOptions{})
			if err != nil || len(kept.Subsets) != 1 {
				return fmt.Errorf("the Endpoints object is %v: %w", kept, err)
			}
			return lab.Equal("addresses in the Endpoints object", len(kept.Subsets[0].Addresses), 2)
		},
	)
	s.Eventually(byPods)
	s.Must(uninterrupted())

	s.web.Edit(lab.ClusterPolicy)
	s.Eventually(bySelector)
	s.Must(uninterrupted())
}

func TestStatusFollowsTheTwinsAddressOrHostname(t *testing.T) {
	s := newScene(t).serve()
	for _, ingress := range [][]corev1.LoadBalancerIngress{{{IP: "203.0.113.9"}}, {{Hostname: "lb.example.com"}}} {
		s.web.EditTwinStatus(func(twin *corev1.Service) { twin.Status.LoadBalancer.Ingress = ingress })
		s.Eventually(s.web.HasAddress)
	}
}

func TestPendingAddressHoldsUpNothingAndALostOneIsWithdrawn(t *testing.T) {
	s := newScene(t, lab.Unallocated)
	s.Run()
	s.Eventually(s.web.HasCondition(ready, "AddressPending"), s.web.RoutesTo(s.vms[:2]...))
	s.Eventually(s.tenant.NewService("next").HasAddress)

	s.web.Allocate()
	s.Eventually(s.web.HasAddress, s.web.HasCondition(ready, "Served"))
	s.web.EditTwinStatus(func(twin *corev1.Service) { twin.Status.LoadBalancer.Ingress = nil })
	s.Eventually(s.web.HasCondition(ready, "AddressPending"), s.web.Has(func(service *corev1.Service) error {
		return lab.Equal("addresses", lab.Addresses(service), nil)
	}))
}

func TestDamageInTheInfraClusterIsRepaired(t *testing.T) {
	s := newScene(t).serve()
	whole := lab.All(
		s.web.HasAddress,
		s.web.RoutesTo(s.vms[:2]...),
		portsCarriedOver(s.web),
		s.web.TwinHas(func(twin *corev1.Service) error {
			for _, slice := range slicesOf(s.web) {
				if !metav1.IsControlledBy(&slice, twin) {
					return errors.New("the twin does not own " + slice.Name)
				}
			}
			return nil
		}),
	)
	slice := slicesOf(s.web)[0]
	for _, damage := range []func(){
		func() {
			s.web.EditTwin(func(twin *corev1.Service) { twin.Spec.Ports[0].TargetPort = intstr.FromInt32(1) })
		},
		func() {
			lab.Edit(s.Fleet, s.Lab.Infra, slice.Namespace, slice.Name, func(slice *discoveryv1.EndpointSlice) {
				slice.Endpoints[0].Addresses[0] = "192.0.2.1"
			})
		},
		func() { s.Delete(s.Lab.Infra, &slice) },
		func() { s.Delete(s.Lab.Infra, s.twin()) },
	} {
		damage()
		s.Eventually(whole)
	}
}

func TestOnlyLoadBalancersOfNoClassOrTheConfiguredOneAreServed(t *testing.T) {
	s := newScene(t)
	class := func(name string) func(*corev1.Service) {
		return func(service *corev1.Service) { service.Spec.LoadBalancerClass = &name }
	}
	ours, theirs := s.tenant.NewService(
		"ours",
		class("example.com/ours"),
	), s.tenant.NewService(
		"theirs",
		class("example.com/theirs"),
	)
	nodePort := s.tenant.NewService(
		"node-port",
		func(service *corev1.Service) { service.Spec.Type = corev1.ServiceTypeNodePort },
	)
	s.serve(defaults(s.Fleet, "services: {tenantClass: example.com/ours}"))
	s.Eventually(ours.HasAddress)
	s.Must(lab.Equal("class of the twin", twinOf(ours).Spec.LoadBalancerClass, nil))
	s.Consistently(
		quiet,
		theirs.NoTwin,
		nodePort.NoTwin,
		untouched(s.tenant.Server, theirs.Service),
		untouched(s.tenant.Server, nodePort.Service),
	)
}

func TestBothFamiliesAreServedAndOneCanBeGivenUp(t *testing.T) {
	s := newScene(t, lab.DualStack).serve()
	families := func(want ...corev1.IPFamily) lab.Check {
		return s.web.TwinHas(
			func(twin *corev1.Service) error { return lab.Equal("families", twin.Spec.IPFamilies, want) },
		)
	}
	s.Must(families(corev1.IPv4Protocol, corev1.IPv6Protocol)())
	uninterrupted := s.web.Uninterrupted()

	s.web.Edit(func(service *corev1.Service) { service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack) })
	s.Eventually(families(corev1.IPv4Protocol), s.web.RoutesTo(s.vms[:2]...), sliceManagers(s.web, "kvfleet.io"))
	s.Must(uninterrupted())

	ipv6 := s.tenant.NewService(
		"ipv6",
		func(service *corev1.Service) { service.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol} },
	)
	s.Eventually(ipv6.RunOn(s.vms[0]).RoutesTo(s.vms[0]), ipv6.HasAddress)
}

func TestSingleStackInfraServesWhatItCanOfDualStackServices(t *testing.T) {
	t.Parallel()
	f := plainLab(t).NewFleet(t)
	tenant := f.BuildTenant(lab.TenantOptions{VMs: 1}).AnnounceBySecret()
	preferred := tenant.NewService("preferred", lab.DualStack).RunOn(tenant.VMs...)
	ipv6First := tenant.NewService("ipv6-first", lab.DualStack, func(service *corev1.Service) {
		service.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol, corev1.IPv4Protocol}
	}).RunOn(tenant.VMs...)
	required := tenant.NewService("required", func(service *corev1.Service) {
		service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	})
	f.Run()
	tenant.VMs[0].IPv6 = "" // no route is expected to it
	for _, service := range []*lab.Service{preferred, ipv6First} {
		f.Eventually(service.HasAddress, service.RoutesTo(tenant.VMs...), service.HasCondition(degraded, ""))
	}
	f.Eventually(refused(required, "InvalidService", "dual-stack"))
}
