//go:build linux && traffic

package traffic

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// adoption starts kvfleet on the twins that MetalLB moves at the slightest change: Local ones that
// share an address, and one of a single family whose Service requires two.
func adoption(s *site) {
	const degraded = "kvfleet.io/Degraded"
	pool := s.newPool(2)
	tenant := s.newTenant(lab.TenantOptions{}, 0)
	pod := tenant.vms[0].startPod()
	inPool, share := annotated(poolKey, pool.name), annotated(sharingKey, "front")
	web, mail := tenant.newService("web", inPool, share), tenant.newService("mail", inPool, share, onPort(25))
	dual := tenant.newService("dual", inPool, func(service *corev1.Service) {
		service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	})
	keeps := func(service *lab.Service) lab.Check {
		before := lab.Addresses(service.KCCMTwin(tenant.SelectWorkers))
		return service.TwinHas(func(twin *corev1.Service) error {
			return lab.Equal("addresses of "+service.Name, lab.Addresses(twin), before)
		})
	}
	kept := []lab.Check{keeps(web), keeps(mail), keeps(dual)}
	s.Eventually(pool.hasFree(0))

	s.runWithPool(pool, "")
	s.Eventually(web.HasCondition(degraded, "PlacementKept"), mail.HasCondition(degraded, "PlacementKept"))
	s.Consistently(2*time.Second, kept...)
	s.Eventually(web.HasEvent("PlacementKept", "still sends to all workers"),
		dual.HasEvent("PlacementKept", "only prefers the other"))
	s.serveAt(pool.addresses[1], dual, pod)

	// Alone on its address, a twin can lose its selector.
	s.remove(mail)
	s.serveAt(pool.addresses[0], web, pod)
	s.Consistently(time.Second, slices.Delete(kept, 1, 2)...)
	pool.isWholeAfterDeleting(web, dual)
}
