package scenarios

import (
	"net/http"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// The node port may go to another Service of the tenant, which the address would then expose.
func TestServiceThatGivesUpItsNodePortsLosesItsTwin(t *testing.T) {
	s := newScene(t)
	s.serve("--offboard-grace=1h", notRetaining(s.Fleet))
	s.web.Edit(func(service *corev1.Service) {
		service.Spec.AllocateLoadBalancerNodePorts, service.Spec.Ports[0].NodePort = new(false), 0
	})
	s.Eventually(refused(s.web, "NoNodePorts", "node port"), s.web.Has(func(service *corev1.Service) error {
		return lab.Equal("addresses", len(lab.Addresses(service)), 0)
	}))
}

func TestTwinOfAServiceThatWentDuringTheCreateIsReleased(t *testing.T) {
	s := newScene(t).serve()
	gone := make(chan struct{})
	proceed := sync.OnceFunc(func() { close(gone) })
	defer proceed()
	s.Infra.ResetRequests()
	s.Infra.Inject(lab.Fault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		<-gone
		server.ServeHTTP(w, r)
	}).On("create", "services"))
	// With no address, no edit by the allocator draws attention to the twin.
	brief := s.tenant.NewService("brief", lab.Unallocated)
	s.Eventually(tried(s.Infra, 1, "create services"))
	brief.Delete()
	s.Eventually(brief.Gone)
	proceed()
	s.Eventually(tried(s.Infra, 1, "delete services"), brief.NoTwin)
}

func TestDeadNeighbourHoldsUpOnlyATakeoverWithTwinsToAdopt(t *testing.T) {
	s := newScene(t)
	s.NewTenant(0).Proxy.Down()
	kccmStopped(s.tenant)
	optIn(s.tenant)
	twin := s.web.KCCMTwin()
	s.replica = s.Run()
	s.Eventually(s.replica.HasTenants(1, "unreachable"), s.tenant.HasEvent("TenantStandby", "together"))
	s.Consistently(quiet, s.replica.HasTenants(1, "standby"))

	s.Delete(s.Lab.Infra, twin)
	s.restart()
}
