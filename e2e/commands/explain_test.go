package commands

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestExplainFollowsAnAddressToItsPods(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(4)
	busy, unready, idle, stopped := tenant.VMs[0], tenant.VMs[1], tenant.VMs[2], tenant.VMs[3]
	stopped.CreateVirtualMachine()
	stopped.Delete()
	web := tenant.NewService("web")
	slice := web.Slice("main", corev1.IPv4Protocol, busy.ReadyPod(), unready.UnreadyPod())
	slice.Endpoints[0].TargetRef = &corev1.ObjectReference{Kind: "Pod", Name: "web\x1b[2J\u009b\u202e"}
	web.PutSlice(slice)
	replica := f.Run()
	f.Eventually(web.HasAddress, web.RoutesTo(busy), f.says("status", 0, "1/1"))
	twin, err := web.Twin()
	f.Must(err)
	address := lab.Addresses(twin)[0]

	tree := fmt.Sprintf(`%s └─ infra node %s └─ VM %s %s ready `+
		`└─ pod web\x1b[2J\u009b\u202e 172.16.0.1 ready`,
		address, busy.Host, busy.Name, busy.IPv4)
	f.expect("explain "+nameOf(web), 0, tree, unready.Name+" PodsNotReady", idle.Name+" NoPod",
		stopped.Name+" VMNotRunning")
	f.expect("explain "+address, 0, "Service: "+web.Namespace+"/web", tree)
	type explained struct {
		Services []struct {
			Routes []struct{ Host, VM, Address string }
			Unseen []string
		}
	}
	for _, format := range []string{"json", "yaml"} {
		got := decode[explained](f, "explain "+address+" -o "+format+" "+f.Config(""))
		f.Must(lab.Equal[any](format, got.Services,
			fmt.Sprintf("[{[{%s %s %s}] []}]", busy.Host, busy.Name, busy.IPv4)))
	}

	replica.Stop()
	web.RunOn(idle)
	f.expect("explain "+nameOf(web), 2, "NotServed no live replica", "BlackHole VM "+busy.Name, idle.Name+" NotWritten",
		fmt.Sprintf("endpoint %s ready on %s -> <none>", busy.IPv4,
			busy.Host), fmt.Sprintf("endpoint %s <none> -> ready on %s", idle.IPv4, idle.Host))
}

func TestExplainSaysWhatItCouldNotSee(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1)
	web := tenant.NewService("web").RunOn(tenant.VMs...)
	refused := tenant.NewService("refused", func(s *corev1.Service) { s.Spec.LoadBalancerIP = "192.0.2.7" })
	replica := f.Run()
	f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs...), f.says("status", 0, "1/2"))
	f.expect("explain "+nameOf(refused), 2, "Twin: <none>", `AddressNotAllowed the address "192.0.2.7"`)
	replica.Stop()

	infraSide := "VM " + tenant.VMs[0].Name
	tenant.Proxy.Inject(lab.Hang)
	f.expect("explain --timeout=15s "+nameOf(web), 2, infraSide, "Not seen the tenant's Service and pods",
		"not read within 5s")
	direct := " --tenant-kubeconfig=" + tenant.Server.Kubeconfig
	f.expect("explain "+nameOf(web)+direct, 2, infraSide, "pod 172.16.0.1 ready")

	f.Infra.Inject(lab.Status(403).When(func(r lab.Request) bool { return r.Resource == "secrets" }))
	asReader := " --kubeconfig=" + f.Infra.KubeconfigFile()
	f.expect("explain "+nameOf(web)+asReader, 2, infraSide, "cannot read the Clusters and Secrets")
	f.expect("explain "+nameOf(web)+asReader+direct, 2, "pod 172.16.0.1 ready")
}

func TestExplainByAddressShowsTheTwinThatHasIt(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1)
	old := tenant.NewService("web").RunOn(tenant.VMs...)
	f.Run("--offboard-grace=1h", f.Config("defaults: {services: {retainFor: 0s}}\n"))
	addressOf := func(service *lab.Service) string {
		f.Eventually(service.HasAddress, service.RoutesTo(tenant.VMs...))
		twin, err := service.Twin()
		f.Must(err)
		return lab.Addresses(twin)[0]
	}
	before := addressOf(old)
	tenant.Proxy.Down() // a restore replaces the Service behind kvfleet's back
	old.Edit(func(s *corev1.Service) { s.Finalizers = nil })
	old.Delete()
	restored := tenant.NewService("web").RunOn(tenant.VMs...)
	tenant.Proxy.Up()
	after := addressOf(restored)

	f.Eventually(f.says("explain "+after, 0, "Twin: "+f.Namespace+"/"+restored.TwinName(),
		"Other twins: "+f.Namespace+"/"+old.TwinName()))
	f.expect("explain "+before, 2, "Twin: "+f.Namespace+"/"+old.TwinName(), "Orphan")
}

func TestExplainAsksMetalLBAndTheHosts(t *testing.T) {
	f := newFleet(t)
	// Only the kind's name and the fields below matter here. `make e2e-traffic` runs MetalLB itself.
	f.Create(f.Lab.Infra, &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: "servicel2statuses.metallb.io"},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: "metallb.io", Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "ServiceL2Status", Plural: "servicel2statuses"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{Name: "v1beta1", Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
						Type: "object", XPreserveUnknownFields: new(true),
					},
				}}},
		},
	})
	tenant, host := f.NewTenant(1), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.Lab.Unique("host")}}
	f.Create(f.Lab.Infra, host)
	vm := tenant.VMs[0]
	vm.PrepareMigration(vm.NextPlace(host.Name)).Complete()
	web := tenant.NewService("web",
		func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"} }).RunOn(vm)
	f.Run()
	status := fmt.Sprintf(`{"apiVersion": "metallb.io/v1beta1", "kind": "ServiceL2Status",
		"metadata": {"name": "l2", "labels": {"metallb.io/service-namespace": %q, "metallb.io/service-name": %q}},
		"status": {"serviceNamespace": %[1]q, "serviceName": %[2]q,
			"node": %q}}`, f.Namespace, web.TwinName(), host.Name)
	f.Eventually(func() error {
		return f.Lab.Infra.Clientset.RESTClient().Post().AbsPath("/apis/metallb.io/v1beta1/namespaces", f.Namespace,
			"servicel2statuses").
			SetHeader("Content-Type", "application/json").Body([]byte(status)).Do(t.Context()).Error()
	})

	f.Eventually(f.says("explain --from 192.0.2.9 "+nameOf(web), 0, "Open to: 192.0.2.0/24",
		"Announced by: "+host.Name+" (L2)"))
	f.expect("explain --from 198.51.100.9 "+nameOf(web), 2, "source range ClientNotAllowed")
	lab.EditStatus(f.Fleet, f.Lab.Infra, "", host.Name, func(node *corev1.Node) {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	})
	f.expect("explain "+nameOf(web), 2, "host HostNotReady the infra node "+host.Name)
}

func TestExplainGivesTheControllersReasonsWithoutTheTenant(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(3)
	busy, unready, idle := tenant.VMs[0], tenant.VMs[1], tenant.VMs[2]
	web := tenant.NewService("web").SetPods(busy.ReadyPod(), unready.UnreadyPod())
	refused := tenant.NewService("refused", func(s *corev1.Service) { s.Spec.LoadBalancerIP = "192.0.2.7" })
	f.Run()
	reader := f.NewProxy(f.Lab.Infra.Config)
	reader.Inject(lab.Status(403).When(func(r lab.Request) bool { return r.Resource == "secrets" }))
	asReader := " --kubeconfig=" + reader.KubeconfigFile()
	f.Eventually(f.says("explain "+nameOf(web)+asReader, 0, unready.Name+" PodsNotReady", idle.Name+" NoPod",
		"cannot read the Clusters and Secrets"),
		f.says("explain "+nameOf(refused)+asReader, 2, "Twin: <none>", "address AddressNotAllowed"))
}

func TestExplainNoticesAClassThatNobodyServes(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1)
	web := tenant.NewService("web", func(s *corev1.Service) { s.Spec.LoadBalancerClass = new("example.com/typo") })
	f.expect("explain "+nameOf(web), 2,
		`ClassNotServed kvfleet does not serve the loadBalancerClass "example.com/typo"`)

	lab.EditStatus(f.Fleet, tenant.Server, web.Namespace, web.Name, func(s *corev1.Service) {
		s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.9"}}
	})
	f.expect("explain "+nameOf(web), 1, "has its address from another load balancer")
}

func TestCommandsShowAHoldThatOnlyTheControllerCanSee(t *testing.T) {
	lab.SkipWithoutGuests(t)
	f := newFleet(t)
	tenant := f.NewTenant(2)
	healthy, frozen := tenant.VMs[0], tenant.VMs[1]
	web := tenant.NewService("web").RunOn(tenant.VMs...)
	guests := []*lab.Guest{healthy.Boot(web), frozen.Boot(web)}
	f.Run()
	f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs...), f.reportSays(tenant, "True Served engaged 1 0 2 2"))

	guests[1].Freeze()
	held := "VM " + frozen.Name + " has stopped answering"
	routes := web.RoutesBy(map[lab.RouteState][]*lab.VM{lab.Ready: {healthy}, lab.Unready: {frozen}})
	f.Eventually(routes, f.says("services "+tenant.ID(), 0, "1 held", "VMSilent "+held))
	f.Eventually(f.says("explain "+nameOf(web), 2, "held (VMSilent: "+held))
	got := decode[struct {
		Services []struct{ Differences []struct{ Field string } }
	}](f, "explain -o json "+nameOf(web))
	f.Must(lab.Equal("differences", len(got.Services[0].Differences), 0))
}
