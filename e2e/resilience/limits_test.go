package resilience

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func withAnnotationOf(bytes int) func(*corev1.Service) {
	return func(service *corev1.Service) {
		service.Annotations = map[string]string{"example.com/padding": strings.Repeat("x", bytes)}
	}
}

func bulkyService(s *site) client.Object {
	return s.NewService("bulky", withAnnotationOf(120<<10)).Service
}

func TestLargestAnnotationIsWithinTheLimits(t *testing.T) {
	f := newFleet(t)
	bulky := f.NewTenant(1).NewService("bulky", withAnnotationOf(255<<10))
	f.Run()
	f.Eventually(bulky.HasAddress)
}

func TestEachLimitEndsInARefusalAndLeavesTrafficAlone(t *testing.T) {
	limits := []struct {
		setting, reported string
		// exceed returns the object that is too much.
		exceed func(*site) client.Object
	}{
		{"services: 1", "more than 1 Services", func(s *site) client.Object { return s.NewService("second").Service }},
		{"endpointSlices: 1", "more than 1 EndpointSlices", func(s *site) client.Object {
			slice := s.web.Slice("second", corev1.IPv4Protocol, s.VMs[1].ReadyPod())
			s.web.PutSlice(slice)
			return slice
		}},
		{"nodes: 2", "more than 2 Nodes", func(s *site) client.Object {
			node, err := s.NewVM().Join().GetNode()
			s.Fleet.Must(err)
			return node
		}},
		{"cacheBytes: 100Ki", "limits.cacheBytes", bulkyService},
		{"responseBytes: 100Ki", "limits.responseBytes", func(s *site) client.Object {
			s.Proxy.Down() // only a list is that large
			defer s.Proxy.Up()
			return bulkyService(s)
		}},
	}
	f := newFleet(t)
	neighbour, config := newSite(f), "overrides:\n"
	sites := make([]*site, len(limits))
	for i, limit := range limits {
		sites[i] = newSite(f)
		config += fmt.Sprintf("- {tenant: %s, policy: {limits: {%s}}}\n", sites[i].ID(), limit.setting)
	}
	replica := f.Run(f.Config(config), "--allow-annotation=*") // other annotations are not cached

	var unchanged []lab.Check
	excess := make([]client.Object, len(limits))
	for i, s := range sites {
		f.Eventually(s.served)
		unchanged = append(
			unchanged,
			named(limits[i].setting, lab.All(s.web.Uninterrupted(), s.web.RoutesTo(s.VMs[0]), s.web.HasAddress)),
		)
		excess[i] = limits[i].exceed(s)
	}
	for i, s := range sites {
		f.Eventually(s.HasEvent("TenantRefused", limits[i].reported))
	}
	f.Eventually(replica.HasTenants(len(limits), "refused"))

	// A refused tenant's pods are unknown, but its VMs are still followed.
	for _, s := range append(sites, neighbour) {
		s.movePod()
		s.VMs[0].Migrate()
	}
	f.Eventually(lab.All(unchanged...), neighbour.served)
	f.Consistently(time.Second, unchanged...)

	for i, s := range sites {
		f.Delete(s.Server, excess[i])
	}
	for _, s := range sites {
		f.Eventually(s.served)
	}
}

func TestWriteRateIsHeldAndReported(t *testing.T) {
	const rate, burst = 1, 4
	f := newFleet(t)
	s := newSite(f)
	replica := f.Run(f.Config(fmt.Sprintf("defaults: {limits: {writesPerSecond: %d, writeBurst: %d}}", rate, burst)))
	f.Eventually(s.served)
	uninterrupted := s.web.Uninterrupted()

	f.Eventually(
		s.churn,
		s.HasEvent("TenantThrottled", "limits.writesPerSecond"),
		replica.Reports(1, "kvfleet_tenant_throttled"),
	)
	start := time.Now()
	f.Infra.ResetRequests()
	f.Consistently(6*time.Second, s.churn)
	writes := len(
		f.Infra.Requests().Unscheduled().Without("events", "endpoints").Writes(),
	) // these have their own rates
	if allowed := burst + rate*time.Since(start).Seconds(); float64(writes) > allowed {
		t.Errorf("%d writes, want at most %.0f", writes, allowed)
	}
	f.Eventually(s.routed, uninterrupted)
}
