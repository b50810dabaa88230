package scenarios

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestAnnotationsPassOnlyByGlobAndStayText(t *testing.T) {
	s := newScene(
		t,
		annotated("a.example.com/timeout", "{{.Name}}"),
		annotated("b.example.com/x", "1"),
		annotated("c.example.com/x", "1"),
	)
	s.serve(
		"--allow-annotation=a.example.com/*",
		defaults(s.Fleet, `services: {allowedAnnotations: ["b.example.com/*"]}`),
	)
	s.Eventually(
		twinAnnotation(s.web, "a.example.com/timeout", "{{.Name}}"),
		twinAnnotation(s.web, "b.example.com/x", "1"),
		twinAnnotation(s.web, "c.example.com/x", ""),
	)

	s.web.Edit(annotated("b.example.com/x", "2"))
	s.Eventually(twinAnnotation(s.web, "b.example.com/x", "2"))
	s.restart()
	s.Eventually(twinAnnotation(s.web, "a.example.com/timeout", ""), twinAnnotation(s.web, "b.example.com/x", ""))
}

func TestNoGlobLetsReservedKeysThrough(t *testing.T) {
	s := newScene(
		t,
		annotated("example.com/x", "1"),
		annotated("kvfleet.io/tenant", "other/tenant"),
		annotated("kvfleet.io/x", "1"),
		annotated(sharingKey, "theirs"),
	)
	s.serve("--allow-annotation=*")
	s.Eventually(
		twinAnnotation(s.web, "example.com/x", "1"),
		twinAnnotation(s.web, "kvfleet.io/x", ""),
		twinAnnotation(s.web, "kvfleet.io/tenant", s.tenant.ID()),
	)
	s.Must(lacks("the sharing key", s.twin().Annotations[sharingKey], "theirs"))
	s.Eventually(refused(s.tenant.NewService("pool", annotated(pool, "private")), "PoolNotAllowed", "private"))
}

func TestForcedMetadataAndClassAreTemplatesThatTheTenantCannotOverride(t *testing.T) {
	s := newScene(t, annotated("example.com/owner", "nobody"))
	s.serve(defaults(s.Fleet, `services: {
		allowedAnnotations: ["*"], annotations: {example.com/owner: "{{.Namespace}}/{{.Name}}"},
		labels: {owner: "{{.Name}}"}, infraClass: "example.com/{{.Namespace}}"}`))
	class := s.web.TwinHas(func(twin *corev1.Service) error {
		return lab.Equal("class", ptr.Deref(twin.Spec.LoadBalancerClass, ""), "example.com/"+s.Namespace)
	})
	s.Eventually(
		twinAnnotation(s.web, "example.com/owner", s.tenant.ID()),
		twinLabel(s.web, "owner", s.tenant.Name),
		class,
	)

	uninterrupted := s.web.Uninterrupted()
	s.restart(defaults(s.Fleet, "services: {infraClass: example.com/other}"))
	s.Eventually(
		twinAnnotation(s.web, "example.com/owner", ""),
		twinLabel(s.web, "owner", ""),
		s.web.HasCondition(degraded, "ImmutableField"),
		class,
	)
	s.movePods(s.vms[2])
	s.Must(uninterrupted())
}

func TestOverridesApplyByNamespaceAndByTenant(t *testing.T) {
	f := newFleet(t)
	special := f.AddNamespace(f.Lab.Unique("special"))
	plain := f.NewTenant(1)
	byNamespace := f.BuildTenant(lab.TenantOptions{VMs: 1, Namespace: special}).AnnounceByCluster()
	byTenant := f.BuildTenant(lab.TenantOptions{VMs: 1, Namespace: special}).AnnounceByCluster()
	f.Run(f.Config(fmt.Sprintf(`
defaults: {services: {labels: {from: defaults, inherited: "yes"}}}
overrides:
  - {namespace: "special-*", policy: {services: {labels: {from: namespace}}}}
  - {tenant: %s, policy: {services: {labels: {from: tenant}}}}`, byTenant.ID())))
	for want, tenant := range map[string]*lab.Tenant{"defaults": plain, "namespace": byNamespace, "tenant": byTenant} {
		web := tenant.NewService("web")
		f.Eventually(twinLabel(web, "from", want), twinLabel(web, "inherited", "yes"))
	}
}

func TestMaxLoadBalancersHoldsUnderABurstAndFreesUp(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1)
	var services []*lab.Service
	for i := range 6 {
		services = append(services, tenant.NewService(fmt.Sprint("web-", i)))
	}
	replica := f.Run(defaults(f, "services: {maxLoadBalancers: 2}"))
	counts := func(served, refused float64) lab.Check {
		return lab.All(
			replica.Reports(served, "kvfleet_services", "state=served"),
			replica.Reports(refused, "kvfleet_services", "state=refused"),
		)
	}
	f.Eventually(counts(2, 4))
	var served []*lab.Service
	for _, service := range services {
		if service.NoTwin() == nil {
			f.Eventually(refused(service, "TooManyLoadBalancers", "2"))
		} else {
			served = append(served, service)
		}
	}
	f.Must(lab.Equal("twins", len(served), 2))

	served[0].Delete()
	f.Eventually(served[0].Gone, counts(2, 3))
}

func TestTwinsCanDoWithoutNodePorts(t *testing.T) {
	s := newScene(t)
	s.serve(defaults(s.Fleet, "services: {allocateLoadBalancerNodePorts: false}"))
	s.Must(lab.Equal("node port of the twin", s.twin().Spec.Ports[0].NodePort, 0))
}

func TestForcedClusterPolicyKeepsTheFilteredEndpoints(t *testing.T) {
	s := newScene(t)
	s.serve(defaults(s.Fleet, "services: {forceClusterPolicy: true}"))
	s.Must(
		lab.Equal(
			"policy of the twin",
			s.twin().Spec.ExternalTrafficPolicy,
			corev1.ServiceExternalTrafficPolicyCluster,
		),
	)
	s.Must(twinSelector(s.web, nil)())
	s.movePods(s.vms[2])
}

func TestClusterPolicyUsesTheReadyNodesThatAreNotExcluded(t *testing.T) {
	s := newScene(t, lab.ClusterPolicy)
	s.tenant.NewVM().Join()
	vms := s.tenant.VMs
	s.Run()
	s.Eventually(twinSelector(s.web, nil), s.web.RoutesTo(vms...))
	routes := func(ready, held []*lab.VM) lab.Check {
		return s.web.RoutesBy(map[lab.RouteState][]*lab.VM{lab.Ready: ready, lab.Unready: held})
	}

	vms[0].SetNodeReady(corev1.ConditionFalse)
	s.Eventually(s.web.RoutesTo(vms[1:]...))
	vms[1].EditNode(func(node *corev1.Node) { node.Labels[corev1.LabelNodeExcludeBalancers] = "" })
	s.Eventually(routes(vms[2:], vms[1:2]))
	vms[2].EditNode(func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler", Effect: corev1.TaintEffectNoSchedule}}
	})
	s.Eventually(routes(vms[3:], vms[1:3]))
	joined := s.tenant.NewVM().Join()
	s.Eventually(routes([]*lab.VM{vms[3], joined}, vms[1:3]))
}

func TestSlicesCanBeLeftToAnotherController(t *testing.T) {
	s := newScene(t)
	cluster := s.tenant.NewService("cluster", lab.ClusterPolicy).RunOn(s.vms...)
	s.Run(defaults(s.Fleet, "endpoints: {local: External, cluster: External}"))
	s.Eventually(s.web.HasAddress, cluster.HasAddress)
	s.Consistently(
		quiet,
		twinSelector(s.web, nil),
		twinSelector(cluster, nil),
		sliceManagers(s.web),
		sliceManagers(cluster),
	)
}

func TestMigrationsAreFollowedAfterARestartUnderAPolicyThatIsInvalidForTheTenant(t *testing.T) {
	f := newFleet(t)
	tenant := f.BuildTenant(lab.TenantOptions{Name: f.Lab.Unique(strings.Repeat("long", 11))}).AnnounceByCluster()
	vm := tenant.NewVM(func(vmi *lab.VMI) { vmi.Labels = map[string]string{"guest": tenant.Name} }).Join()
	web := tenant.NewService("web").RunOn(vm)
	const vms = `vms: {labels: {guest: "{{.Name}}"}}`
	replica := f.Run(defaults(f, vms))
	f.Eventually(web.HasAddress, web.RoutesTo(vm))
	replica.Stop()

	// With this tenant's name the label's value is longer than Kubernetes allows.
	replica = f.Run(defaults(f, vms+`, services: {labels: {owner: "{{.Name}}-and-a-suffix-of-30-letters"}}`))
	f.Eventually(replica.HasTenants(1, "refused"))
	vm.Migrate()
	f.Eventually(web.RoutesTo(vm))
}
