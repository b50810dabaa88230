package scenarios

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestSliceThatKeepsBeingUndoneIsContestedYetFollowsAMigration(t *testing.T) {
	s := newScene(t).serve()
	s.movePods(s.vms[0])
	undo := func() {
		slice := slicesOf(s.web)[0]
		lab.Edit(
			s.Fleet,
			s.Lab.Infra,
			slice.Namespace,
			slice.Name,
			func(slice *discoveryv1.EndpointSlice) { slice.Endpoints = nil },
		)
	}
	for range 2 {
		undo()
		s.Eventually(s.web.RoutesTo(s.vms[0]))
	}
	undo()
	s.Eventually(s.web.HasEvent("Contested", "once a minute"), s.tenant.HasEvent("Contested", ""))
	s.Consistently(quiet, s.web.RoutesTo())

	s.vms[0].Migrate()
	s.Within(prompt, s.web.RoutesTo(s.vms[0]))
}

func TestStatusThatAnotherBalancerKeepsOverwritingIsContested(t *testing.T) {
	s := newScene(t).serve()
	theirs := []corev1.LoadBalancerIngress{{IP: "192.0.2.80"}}
	overwrite := func() {
		lab.EditStatus(
			s.Fleet,
			s.tenant.Server,
			s.web.Namespace,
			s.web.Name,
			func(service *corev1.Service) { service.Status.LoadBalancer.Ingress = theirs },
		)
	}
	s.Eventually(func() error {
		if s.web.HasAddress() == nil {
			overwrite()
		}
		return s.web.HasEvent("Contested", "on this Service")()
	})
	s.tenant.Proxy.ResetRequests()
	s.Consistently(quiet, wrote(s.tenant.Proxy), s.web.RoutesTo(s.vms[:2]...))
}

func TestSecondInstallationWritesNothingButAnEvent(t *testing.T) {
	s := newScene(t).serve()
	s.Infra.ResetRequests()
	s.tenant.Proxy.ResetRequests()
	s.Run("--instance=second-" + s.Instance)
	s.Eventually(s.web.HasEvent("Contested", "another installation"), s.tenant.HasEvent("Contested", ""))
	s.Consistently(quiet, wrote(s.Infra), wrote(s.tenant.Proxy), s.web.HasCondition(ready, "Served"))

	// The finalizer is the first installation's to lift, once its twin is gone.
	s.replica.Stop()
	s.web.Delete()
	s.Consistently(quiet, finalizers(s.web, finalizer))
}

func TestTenantIsServedAgainOnceAStrayKCCMHasStopped(t *testing.T) {
	s := newScene(t).serve()
	s.Eventually(kccmRenews(s.tenant), s.replica.HasTenants(1, "standby"), s.tenant.HasEvent("KCCMReturned", "stop it"))
	s.tenant.SetCloudControllerLease(time.Now(), kccmLease)
	s.movePods(s.vms[2])
}
