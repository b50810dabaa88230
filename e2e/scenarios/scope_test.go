package scenarios

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// leftAlone holds while nobody writes to the Service from now on, and it has no twin.
func leftAlone(service *lab.Service) lab.Check {
	current, err := service.Get()
	service.Tenant.Fleet.Must(err)
	return lab.All(untouched(service.Tenant.Server, current), service.NoTwin)
}

func TestTenantWithNoVMHereIsLeftAloneUntilItHasOne(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1)
	remote := tenant.VMs[0]
	remote.SetNodeReady(corev1.ConditionUnknown)
	remote.Delete()
	web := tenant.NewService("web")
	alone := leftAlone(web)
	f.Run()
	f.Eventually(web.HasEvent("NoVMs", "no VM of the cluster"), func() error {
		status := f.Exec("status", "--kubeconfig="+f.Lab.Infra.Kubeconfig, "--instance="+f.Instance).Stdout
		return lab.Equal("NoVMs is in "+status, strings.Contains(status, "NoVMs"), true)
	})
	f.Consistently(quiet, alone, nodeKept(remote))

	tenant.NewVM()
	f.Eventually(web.HasAddress)
	f.Consistently(quiet, nodeKept(remote)) // its VM may be in another infra cluster
}

func TestAnotherBalancersServiceGetsAnEventAndNothingElse(t *testing.T) {
	s := newScene(t)
	theirs := s.tenant.NewService("theirs", func(service *corev1.Service) { service.Finalizers = []string{finalizer} })
	lab.EditStatus(s.Fleet, s.tenant.Server, s.tenant.Home, "theirs", func(service *corev1.Service) {
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.80"}}
	})
	alone := leftAlone(theirs)
	s.serve().Eventually(theirs.HasEvent("ServedElsewhere", "another load balancer"))
	s.Consistently(quiet, alone)
	theirs.Delete()
	s.Consistently(quiet, finalizers(theirs, finalizer))
}

func TestServedServicesOutliveAPolicyThatWouldMakeNoTwin(t *testing.T) {
	class := func(service *corev1.Service) { service.Spec.LoadBalancerClass = new("example.com/internal") }
	s := newScene(t)
	internal := s.tenant.NewService("internal", class).RunOn(s.vms[0])
	s.serve(defaults(s.Fleet, "services: {classes: {example.com/internal: {labels: {zone: inner}}}}"))
	s.Eventually(internal.HasAddress, twinLabel(internal, "zone", "inner"))

	s.restart(defaults(s.Fleet, "services: {enabled: false}, vms: {labels: {mistyped: label}}"))
	late := leftAlone(s.tenant.NewService("late"))
	s.vms[0].Migrate()
	s.Eventually(
		s.web.RoutesTo(s.vms[:2]...),
		s.web.HasCondition(degraded, "PolicyNotApplied"),
		internal.RoutesTo(s.vms[0]),
	)
	s.Consistently(pastGrace, late, s.web.HasAddress, internal.HasAddress, twinLabel(internal, "zone", "inner"))

	internal.Delete()
	s.Eventually(internal.Parked, internal.Gone)
}

func TestServiceThatWasDeletedBeforeItsTakeoverLosesItsFinalizer(t *testing.T) {
	s := newScene(t).serve()
	s.replica.Stop()
	lab.EditStatus(
		s.Fleet,
		s.tenant.Server,
		s.tenant.Home,
		"web",
		func(service *corev1.Service) { service.Status.Conditions = nil },
	)
	s.web.EditTwin(label[*corev1.Service](mark, ""))
	s.web.Delete()
	s.Run(notRetaining(s.Fleet))
	s.Eventually(s.web.NoTwin, s.web.Gone)
}
