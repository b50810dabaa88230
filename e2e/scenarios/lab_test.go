package scenarios

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// Many scenarios rest on Uninterrupted, so it must notice even a gap that is mended at once.
func TestUninterruptedNoticesAShortGapAndAMovedAddress(t *testing.T) {
	s := newScene(t)
	twin := s.web.KCCMTwin()
	s.web.KCCMSlice(twin, s.vms[0])
	for name, interrupt := range map[string]func(){
		"gap": func() {
			s.Delete(s.Lab.Infra, &slicesOf(s.web)[0])
			s.web.KCCMSlice(twin, s.vms[0])
		},
		"move": func() {
			s.web.EditTwinStatus(func(twin *corev1.Service) { twin.Status.LoadBalancer.Ingress[0].IP = "203.0.113.1" })
		},
	} {
		uninterrupted := s.web.Uninterrupted()
		s.Must(uninterrupted())
		interrupt()
		s.Eventually(func() error { return lab.Equal(name+" noticed", uninterrupted() != nil, true) })
	}
}
