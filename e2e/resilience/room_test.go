package resilience

import (
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// Each Service fits the tenant's cache, and leaves a twin behind when it goes with no finalizer.
func TestOrphansCountAgainstTheByteLimit(t *testing.T) {
	f := newFleet(t)
	s := newSite(f)
	f.Run("--offboard-grace=1h", "--allow-annotation=*", f.Config("defaults: {limits: {cacheBytes: 100Ki}}"))
	f.Eventually(s.served)
	s.Proxy.Inject(lab.Status(http.StatusServiceUnavailable).On("patch", "services"))
	var orphan *lab.Service
	for i := range 2 {
		orphan = s.NewService(fmt.Sprint("orphan-", i), withAnnotationOf(40<<10))
		f.Eventually(func() error { _, err := orphan.Twin(); return err })
		orphan.Delete()
	}
	s.Proxy.Up()

	late := s.NewService("late")
	f.Eventually(late.HasCondition("kvfleet.io/Ready", "LimitExceeded"), released(late))
	s.movePod()
	f.Eventually(s.served)

	twin, err := orphan.Twin()
	f.Must(err)
	f.Delete(f.Lab.Infra, twin)
	f.Eventually(late.HasAddress)
}

func TestEndpointsStopGrowingAtTheByteLimitAndAreStillFollowed(t *testing.T) {
	f := newFleet(t)
	s := newSite(f)
	replica := f.Run("--allow-annotation=*")
	bulky := s.NewService("bulky", withAnnotationOf(200<<10))
	f.Eventually(s.served, bulky.HasAddress)
	replica.Stop()
	bulky.Edit(func(service *corev1.Service) { service.Finalizers = nil })
	bulky.Delete()

	s.web.RunOn(s.VMs...)
	f.Run("--offboard-grace=1h", f.Config("defaults: {limits: {cacheBytes: 100Ki}}"))
	f.Eventually(s.web.HasEvent("LimitExceeded", "the size that the operator allows"))
	s.VMs[s.at].Migrate()
	f.Eventually(s.served)
	s.movePod()
	f.Eventually(s.served)
}
