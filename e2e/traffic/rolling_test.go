//go:build linux && traffic

package traffic

import (
	"fmt"
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

// rollingUpdate replaces two pods one by one, as a Deployment with a surge of one does. The first
// leaves its VM and host with no pod; the second is replaced on its own VM. No pod goes to a VM that
// has none, which is firstPod's subject.
func rollingUpdate(s *site) {
	tenant := s.newTenant(lab.TenantOptions{}, 0, 1)
	s.Run()
	old := []*pod{tenant.vms[0].startPod(), tenant.vms[1].startPod()}
	web := s.balance(tenant.newService("web"))
	s.Eventually(web.reaches(old...))
	stream := web.stream()

	first := tenant.vms[1].startPod()
	s.Eventually(answers(stream, first))
	old[0].terminate()
	s.Eventually(web.entersBy(first.vm.host))
	drains(s, web, old[0])
	old[0].exit()

	second := tenant.vms[1].startPod()
	s.Eventually(answers(stream, second))
	old[1].terminate()
	s.Eventually(web.reaches(first, second), func() error {
		return web.verify(stream.Since(time.Now().Add(-2*time.Second)), first, second)
	})
	old[1].exit()
	time.Sleep(settle)
	web.failsNone(stream, old[0], old[1], first, second)
}

// drains plays a balancer that is slow to notice a failed health check: the requests that it still
// sends through the host must reach the terminating pod.
func drains(s *site, web balanced, pod *pod) {
	s.t.Helper()
	s.Consistently(settle, func() error {
		result := web.client.AskVia(s.t.Context(), pod.vm.host.Name, network.UDP, web.addresses[0])
		if result.Err != nil {
			return fmt.Errorf("through the host of a draining pod: %w", result.Err)
		}
		return lab.Equal("the pod that answered", result.Pod, pod.Name)
	})
}

// answers holds once the pod has answered a request of the stream.
func answers(stream *network.Stream, pod *pod) lab.Check {
	return func() error {
		if !slices.ContainsFunc(stream.Since(time.Time{}), func(r network.Result) bool { return r.Pod == pod.Name }) {
			return fmt.Errorf("%s has not answered", pod.Name)
		}
		return nil
	}
}
