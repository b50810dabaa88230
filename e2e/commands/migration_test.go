package commands

import (
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestRoundTripWithSelectors(t *testing.T) {
	f := newFleet(t)
	tenant := f.tenantOfKCCM().AnnounceByCluster()
	runKCCM(tenant)
	web := f.twinOfKCCM(tenant.NewService("web").RunOn(tenant.VMs[0]))
	api := f.twinOfKCCM(tenant.NewService("api", lab.ClusterPolicy).RunOn(tenant.VMs[0]))
	uninterrupted := lab.All(web.Uninterrupted(), api.Uninterrupted())
	f.Run()

	f.Eventually(f.says("status", 0, "standby NotOptedIn"))
	f.expect("plan "+tenant.ID(), 0, "role=worker -> <none>", "manager: "+selectorManager+" -> kvfleet.io",
		"NotOptedIn", "KCCMRunning", "0 risks")
	f.Eventually(f.says("takeover "+tenant.ID(), 0, "is not served yet", "stop the tenant's cloud-provider-kubevirt"))
	f.expect("takeover --wait --timeout=6s "+tenant.ID(), 2, "is still being renewed")
	stopKCCM(tenant)
	f.expect("takeover --wait "+tenant.ID(), 0, "is served by kvfleet")
	later := tenant.NewService("later").RunOn(tenant.VMs[1])
	f.Eventually(web.RoutesTo(tenant.VMs[0]), later.RoutesTo(tenant.VMs[1]), later.HasAddress,
		web.HasCondition("kvfleet.io/Ready", "Served"))
	f.Eventually(f.says("plan "+tenant.ID(), 0, "0 risks, 0 changes"))
	uninterrupted = lab.All(uninterrupted, later.Uninterrupted())

	f.expect("handback --dry-run "+tenant.ID(), 0, "would be handed back", later.TwinName()+" selector")
	f.expect("status", 0, "engaged")
	for range 2 {
		f.expect("handback "+tenant.ID(), 0, "is handed back", "--cluster-name="+tenant.Name,
			"enableEPSController: false selectorless: false")
	}
	for _, service := range []*lab.Service{web, api, later} {
		f.Eventually(leftTo(selectorManager, service), service.RoutesTo(tenant.VMs...),
			service.HasCondition("kvfleet.io/Ready", ""), service.HasAddress)
	}
	f.expect("status", 0, "handedback")
	f.Must(uninterrupted())
}

func TestRoundTripOfANamespaceWithSlices(t *testing.T) {
	f := newFleet(t)
	first, second := f.tenantOfKCCM().AnnounceByCluster(), f.tenantOfKCCM().AnnounceBySecret()
	var services []*lab.Service
	var uninterrupted []lab.Check
	for _, tenant := range []*lab.Tenant{first, second} {
		web := f.twinOfKCCM(tenant.NewService("web").RunOn(tenant.VMs[0]), tenant.VMs[0])
		services, uninterrupted = append(services, web), append(uninterrupted, web.Uninterrupted())
	}
	f.Run()
	all := " --all -n " + f.Namespace

	f.expect("plan "+first.ID(), 0, "manager: "+lab.KCCMManager+" -> kvfleet.io",
		"must be taken over with it "+second.ID())
	f.Eventually(f.says("takeover "+first.ID(), 0, second.ID()+" is not ready"))
	f.expect("takeover --wait"+all, 0, first.ID()+" is served", second.ID()+" is served")
	for _, web := range services {
		f.Eventually(web.RunOn(web.Tenant.VMs[1]).RoutesTo(web.Tenant.VMs[1]))
	}

	f.expect("handback "+first.ID(), 1, "would also rewrite the slices of "+second.Name)
	f.expect("handback --instance=other"+all, 1, "its twins are kept by --instance="+f.Instance)
	second.Proxy.Down()
	f.expect("handback"+all, 0, "enableEPSController: true", "may keep stale kvfleet.io/ conditions")
	for _, web := range services {
		f.Must(leftTo(lab.KCCMManager, web)())
		web.RunOn(web.Tenant.VMs[0])
	}
	f.Consistently(time.Second, services[0].RoutesTo(first.VMs[1]))

	second.Proxy.Up()
	f.expect("takeover "+first.ID(), 0, "kvfleet.io/takeover=true")
	f.expect("takeover --wait"+all, 0)
	f.Eventually(services[0].RoutesTo(first.VMs[0]), services[1].RoutesTo(second.VMs[0]))
	f.Must(lab.All(uninterrupted...)())
}

func TestHandbackKeepsItsSlicesUntilTheSelectorWorks(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1)
	api := tenant.NewService("api", lab.ClusterPolicy)
	replica := f.Run()
	f.Eventually(api.HasAddress, api.RoutesTo(tenant.VMs...))
	uninterrupted := api.Uninterrupted()
	replica.Stop()

	chosen := f.Config("defaults: {endpoints: {cluster: Nodes}}")
	f.expect("handback --dry-run "+tenant.ID()+" "+chosen, 0, "enableEPSController: true selectorless: true")
	handback := "handback " + tenant.ID()
	f.expect(handback+" --timeout=8s", 1, "finds no ready launcher Pod")
	f.Must(api.RoutesTo(tenant.VMs...)())
	tenant.VMs[0].CreateLauncherPod()
	f.expect(handback, 0, "is handed back")
	f.Eventually(leftTo(selectorManager, api), api.RoutesTo(tenant.VMs...))
	f.Must(uninterrupted())
}

func TestHandbackGivesNoSelectorToVMsOnMultus(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(0)
	vm := tenant.NewVM(lab.Multus).Join()
	api := tenant.NewService("api", lab.ClusterPolicy)
	f.Run()
	f.Eventually(api.HasAddress, api.RoutesTo(vm))
	f.expect("handback "+tenant.ID(), 0, "enableEPSController: true selectorless: true")
	f.Must(lab.All(leftTo(lab.KCCMManager, api), api.RoutesTo(vm))())
}

func TestHandbackRefusesASelectorThatWouldMoveASharedAddress(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1)
	f.Run()
	for _, name := range []string{"tcp", "udp"} {
		service := tenant.NewService(name, lab.Unallocated).RunOn(tenant.VMs...)
		f.Eventually(service.RoutesTo(tenant.VMs...))
		service.EditTwinStatus(func(twin *corev1.Service) {
			twin.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.53"}}
		})
	}
	f.expect("handback --local=selector "+tenant.ID(), 1, "a selector would move the address that", "/tcp", "/udp")
	f.expect("handback --local=slices "+tenant.ID(), 0, "is handed back")
}

func TestHandbackWaitsForAControllerThatMayStillWrite(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1)
	web := tenant.NewService("web").RunOn(tenant.VMs...)
	replica := f.Run()
	f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs...), f.says("status", 0, "engaged"))

	replica.Signal(syscall.SIGSTOP)
	f.expect("handback --timeout=5s "+tenant.ID(), 1, "no twin is changed yet",
		replica.ID+" has not reported that it let go")
	f.Must(web.TwinHas(func(twin *corev1.Service) error {
		return lab.Equal("mark", twin.Labels["kvfleet.io/instance"], f.Instance)
	})())
	f.expect("handback "+tenant.ID(), 0, "is handed back") // once its Lease has expired
	f.Must(leftTo(lab.KCCMManager, web)())
}

func TestPlanFailsOnWhatCanHurt(t *testing.T) {
	f := newFleet(t)
	tenant := f.tenantOfKCCM().AnnounceByCluster()
	vm := tenant.VMs[0]
	f.twinOfKCCM(tenant.NewService("guarded", func(s *corev1.Service) {
		s.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
		s.Annotations = map[string]string{"example.com/dns": "shop"}
	}).RunOn(vm), vm)
	misnamed := f.twinOfKCCM(tenant.NewService("misnamed").RunOn(vm), vm)
	misnamed.EditTwin(func(twin *corev1.Service) { twin.Labels[lab.ClusterNameLabel] = "kubernetes" })
	f.twinOfKCCM(tenant.NewService("gone"), vm).Delete()
	// This Node is no risk, since only one that kvfleet has matched to a VM is ever deleted.
	tenant.VMs[1].SetNodeReady(corev1.ConditionUnknown)
	tenant.VMs[1].Delete()

	f.expect("plan "+tenant.ID()+" --kubeconfig="+f.Infra.KubeconfigFile(), 2, "4 risks",
		"SourceRangesEnforced clients outside 192.0.2.0/24",
		"AnnotationsWithheld the policy does not let through example.com/dns",
		"label --overwrite service "+misnamed.TwinName(), "RISK Orphan")
	f.Must(lab.Equal("writes", append(f.Infra.Requests().Writes(), tenant.Proxy.Requests().Writes()...), nil))

	got := decode[struct {
		Steps []struct{ Risks []struct{ Reason string } }
	}](f, "plan -o json --allow-annotation=example.com/* "+tenant.ID())
	f.Must(lab.Equal[any]("risks", got.Steps,
		"[{[{Orphan}]} {[{SourceRangesEnforced}]} {[{WrongClusterName}]}]"))

	tenant.Proxy.Down()
	f.expect("plan "+tenant.ID(), 1, "a plan needs the tenant")
}
