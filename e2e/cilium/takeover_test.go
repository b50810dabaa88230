//go:build cilium

package cilium

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// leftByKCCM lets kvfleet take over from a cloud-provider-kubevirt (KCCM) that has stopped.
func (s *scene) leftByKCCM() {
	s.tenant.SetCloudControllerLease(time.Now().Add(-time.Hour), 2*time.Second)
	s.tenant.EditCluster(func(cluster *clusterv1.Cluster) {
		cluster.Annotations = map[string]string{"kvfleet.io/takeover": "true"}
	})
}

// selectedByKCCM returns a Service with pods on two VMs, and a twin in KCCM's default shape.
func (s *scene) selectedByKCCM(name string, edits ...func(*corev1.Service)) (*lab.Service, *frontend) {
	service := s.tenant.NewService(name, edits...).RunOn(s.vms[:2]...)
	service.KCCMTwin(s.tenant.SelectWorkers)
	return service, s.frontend(service)
}

func TestTakeoverFromSelectorsAndHandback(t *testing.T) {
	s := newScene(t)
	web, webFront := s.selectedByKCCM("web")
	api, apiFront := s.selectedByKCCM("api", lab.ClusterPolicy)
	asKCCM := lab.All(managed(web, bySelector), webFront.local(s.vms...),
		managed(api, bySelector), apiFront.everywhere(s.vms...))
	s.Eventually(asKCCM)
	webFront.neverDark(hostsOf(s.vms[:2]...))
	apiFront.neverDark(allHosts())

	s.leftByKCCM()
	s.run()
	s.settles(managed(web, byKvfleet), webFront.local(s.vms[:2]...), web.HasCondition(ready, "Served"),
		managed(api, byKvfleet), apiFront.everywhere(s.vms...))

	s.command(0, "handback", s.tenant.ID())
	s.settles(asKCCM)
}

func TestTakeoverFromSlicesAndHandback(t *testing.T) {
	s := newScene(t)
	web := s.tenant.NewService("web").RunOn(s.vms[:2]...)
	twin := web.KCCMTwin()
	web.KCCMSlice(twin, s.vms[0], s.vms[2]) // no pod is on the second of these
	web.KCCMSlice(twin, s.vms[1])
	front := s.frontend(web)
	s.Eventually(front.local(s.vms...))
	front.neverDark(hostsOf(s.vms[:2]...))

	s.leftByKCCM()
	s.run()
	s.settles(managed(web, byKvfleet), front.local(s.vms[:2]...))

	s.command(0, "handback", s.tenant.ID())
	s.settles(managed(web, lab.KCCMManager), front.local(s.vms[:2]...))
}

func TestHandbackOfTwinsThatNeverHadASelector(t *testing.T) {
	s := newScene(t)
	web := s.tenant.NewService("web").RunOn(s.vms[:2]...)
	api := s.tenant.NewService("api", lab.ClusterPolicy).RunOn(s.vms[0])
	s.run()
	// The gap of one twin must not grow with the number of the others.
	for i := range 30 {
		other := s.tenant.NewService(fmt.Sprint("other-", i)).RunOn(s.vms[0])
		s.Eventually(other.RoutesTo(s.vms[0]))
	}
	webFront, apiFront := s.frontend(web), s.frontend(api)
	s.Eventually(webFront.local(s.vms[:2]...), apiFront.everywhere(s.vms...))
	webFront.brieflyDark(hostsOf(s.vms[:2]...))
	apiFront.brieflyDark(allHosts())

	s.command(0, "handback", "--local=selector", s.tenant.ID())
	s.settles(managed(web, bySelector), webFront.local(s.vms...),
		managed(api, bySelector), apiFront.everywhere(s.vms...))
}

// That release deletes the selector's slice after it has written its own. This shows that the checks see it.
func TestTakeoverByTheEarlierReleaseGoesDark(t *testing.T) {
	s := newScene(t)
	web, front := s.selectedByKCCM("web")
	s.Eventually(front.local(s.vms...))
	s.leftByKCCM()
	earlier := s.runRelease()
	s.settles(managed(web, byKvfleet), web.RoutesTo(s.vms[:2]...), web.HasCondition(ready, "Served"), front.local())

	earlier.Stop()
	s.run()
	s.settles(front.local(s.vms[:2]...))
}

func TestUpgrade(t *testing.T) {
	s := newScene(t)
	web := s.tenant.NewService("web").RunOn(s.vms[:2]...)
	api := s.tenant.NewService("api", lab.ClusterPolicy).RunOn(s.vms[0])
	earlier := s.runRelease()
	webFront, apiFront := s.frontend(web), s.frontend(api)
	s.Eventually(webFront.local(s.vms[:2]...), managed(api, bySelector), apiFront.everywhere(s.vms...))
	webFront.neverDark(hostsOf(s.vms[:2]...))
	apiFront.neverDark(allHosts())

	s.Eventually(s.run().Healthy)
	earlier.Stop()
	s.settles(webFront.local(s.vms[:2]...), managed(api, byKvfleet), apiFront.everywhere(s.vms...))
	web.RunOn(s.vms...)
	s.Eventually(webFront.local(s.vms...))
}
