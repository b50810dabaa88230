//go:build linux && traffic

package traffic

import (
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// pausedVM pauses the only backend of the announcing host, which must hand the address over.
func pausedVM(s *site) {
	s.Run()
	web, elected, spare := s.serveFromBothHosts()
	unpause := elected.vm.pause()
	s.Eventually(web.announcedBy(spare.vm.host), web.reaches(spare))
	unpause()
	s.Eventually(web.announcedBy(elected.vm.host), web.reaches(elected))
}

// failedMigrationAndDeletion has a guest that never stops answering, until it has shut down.
// It is the only backend, so it is never held back.
func failedMigrationAndDeletion(s *site) {
	s.Run()
	tenant := s.newTenant(lab.TenantOptions{}, 0)
	pod := tenant.vms[0].startPod()
	service := tenant.newService("web")
	web := s.serve(service, pod)
	stream := web.stream()

	for _, end := range []func(*lab.Migration){(*lab.Migration).Fail, (*lab.Migration).Abort} {
		m := pod.vm.beginMigration()
		time.Sleep(settle)
		end(m)
	}
	pod.vm.BeginDeletion()
	s.Consistently(settle, service.RoutesTo(pod.vm.VM))
	s.Eventually(web.announcedBy(pod.vm.host))
	web.failsNone(stream, pod)

	pod.vm.Delete()
	s.Eventually(web.announcedBy(), web.isDark)
}
