package scenarios

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// forgeUID shows a Service with another UID, as a tenant that runs its own API server can.
func forgeUID(service *lab.Service, forged types.UID) {
	service.Tenant.Proxy.Inject(lab.Disguise(string(service.UID), string(forged)))
}

func TestForgedUIDCannotTakeOrReleaseANeighboursTwin(t *testing.T) {
	s := newScene(t).serve()
	victim := lab.All(untouched(s.Lab.Infra, s.twin()), untouched(s.Lab.Infra, &slicesOf(s.web)[0]))
	forger := s.BuildTenant(lab.TenantOptions{VMs: 1, Server: s.Lab.Tenants[1], Home: s.tenant.Home})
	forged := forger.NewService(
		"web",
		func(service *corev1.Service) { service.Finalizers = []string{finalizer} },
	).RunOn(
		forger.VMs...)
	forgeUID(forged, s.web.UID)
	forger.AnnounceByCluster()

	s.Eventually(forged.HasCondition(ready, "NameConflict"))
	s.Must(lacks("the condition", conditionMessage(forged, ready), s.tenant.Name, lab.Addresses(s.twin())[0]))
	s.Must(
		forged.Has(
			func(service *corev1.Service) error { return lab.Equal("addresses", lab.Addresses(service), nil) },
		)(),
	)
	forged.Delete()
	s.Eventually(forged.Gone)
	s.Consistently(quiet, victim)
}

func TestUIDThatMakesNoTwinNameIsRefused(t *testing.T) {
	s := newScene(t)
	forged := s.tenant.NewService("forged")
	forgeUID(forged, types.UID(strings.Repeat("../", len(forged.UID)/3)))
	s.serve().Eventually(forged.HasCondition(ready, "InvalidService"))
	s.Must(lab.Equal("Services created", len(s.Infra.Requests().Where(func(r lab.Request) bool {
		return r.Verb == "create" && r.Resource == "services"
	})), 1))
}

func TestNameTakenByAnotherObjectIsAConflictUntilThatGoes(t *testing.T) {
	s := newScene(t)
	squatter := &corev1.Service{
		ObjectMeta: objectMeta(s.Namespace, s.web.TwinName(), nil),
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 5432}}},
	}
	s.Create(s.Lab.Infra, squatter)
	s.Run()
	s.Eventually(s.web.HasCondition(ready, "NameConflict"), s.web.HasEvent("NameConflict", s.web.TwinName()))
	s.Must(lab.All(untouched(s.Lab.Infra, squatter), sliceManagers(s.web))())

	s.Delete(s.Lab.Infra, squatter)
	s.Eventually(s.web.HasAddress, s.web.RoutesTo(s.vms[:2]...))
}

func TestNoNodeOrPodLeadsToAnotherTenantsVM(t *testing.T) {
	s := newScene(t)
	neighbour := s.BuildTenant(lab.TenantOptions{})
	victim := neighbour.NewVM(func(vmi *lab.VMI) { vmi.Spec.Hostname = vmi.Name + "-host" })
	pods := []lab.Pod{s.vms[0].ReadyPod(), s.vms[1].ReadyPod()}
	var nodes []lab.Check
	for _, claim := range []func(*corev1.Node){
		func(node *corev1.Node) { node.Spec.ProviderID = "kubevirt://" + victim.Name },
		label[*corev1.Node](instanceID, victim.Name),
		func(node *corev1.Node) { node.Name = victim.Name },
		func(node *corev1.Node) { node.Name = victim.Name + "-host" },
	} {
		impostor := (&lab.VM{Tenant: s.tenant, Name: s.Lab.Unique("impostor")}).Join(lab.Uninitialized, claim)
		pods, nodes = append(
			pods,
			impostor.ReadyPod(),
		), append(
			nodes,
			tainted(impostor, lab.UninitializedTaint, true),
			internalIPs(impostor),
		)
	}
	s.web.SetPods(pods...)
	s.serve().Eventually(s.web.HasCondition(degraded, "EndpointsSkipped"))
	s.Consistently(quiet, append(nodes, s.web.RoutesTo(s.vms[:2]...))...)
}

func TestVMThatLosesTheTenantsLabelIsNoEndpoint(t *testing.T) {
	s := newScene(t).serve()
	s.vms[0].Edit(label[*lab.VMI](lab.ClusterNameLabel, "someone-else"))
	s.Eventually(s.web.RoutesTo(s.vms[1]))
}

func TestContestedAddressGoesToItsLauncherPodElseToWhoHadItFirst(t *testing.T) {
	s := newScene(t).serve()
	rival := s.NewTenant(2)
	rivalWeb := rival.NewService("web").RunOn(rival.VMs...)
	s.Eventually(rivalWeb.RoutesTo(rival.VMs...))

	latecomer := rival.VMs[0]
	latecomer.MoveTo(latecomer.Host, s.vms[0].IPv4, "")
	s.Eventually(
		rivalWeb.RoutesTo(rival.VMs[1]),
		rivalWeb.HasCondition(degraded, "EndpointsSkipped"),
		s.web.RoutesTo(s.vms[:2]...),
	)
	s.Must(lacks("the condition", conditionMessage(rivalWeb, degraded), s.vms[0].Name))

	latecomer.CreateLauncherPod()
	s.Eventually(rivalWeb.RoutesTo(rival.VMs...), s.web.RoutesTo(s.vms[1]))
}
