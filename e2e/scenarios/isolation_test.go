package scenarios

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// prompt is well below the 35 s after which a write that hangs is given up, and so frees its worker.
const prompt = 25 * time.Second

func TestMigrationIsFollowedWhileAnEditOfTheTwinHangs(t *testing.T) {
	s := newScene(t).serve()
	s.Infra.Inject(lab.Fault(lab.Hang).On("patch", "services"))
	s.web.Edit(func(service *corev1.Service) { service.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"} })
	s.Eventually(tried(s.Infra, 1, "patch services"))
	s.vms[0].Migrate()
	s.Within(prompt, s.web.RoutesTo(s.vms[:2]...))
}

func TestSliceWritesThatHangInOneNamespaceDelayNoOther(t *testing.T) {
	const tenants, each = 9, 4 // more than there are workers
	s := newScene(t)
	stuck := s.NewNamespace()
	s.Infra.Inject(lab.Fault(lab.Hang).When(func(r lab.Request) bool {
		return r.IsWrite() && r.Namespace == stuck && r.Resource == "endpointslices"
	}))
	for range tenants {
		tenant := s.BuildTenant(lab.TenantOptions{Namespace: stuck, VMs: 1}).AnnounceByCluster()
		for i := range each {
			tenant.NewService(fmt.Sprint("stuck-", i))
		}
	}
	s.serve().Eventually(tried(s.Infra, 1+tenants*each, "create endpointslices"))
	s.Within(prompt, s.web.RunOn(s.vms[2]).RoutesTo(s.vms[2]))
}

func TestWriteThatOutlastsTheLeasesWindowLands(t *testing.T) {
	s := newScene(t).serve()
	s.Infra.Inject(lab.Fault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		select {
		case <-r.Context().Done():
		case <-time.After(10500 * time.Millisecond): // a webhook that is down and fails open
			server.ServeHTTP(w, r)
		}
	}).On("update", "endpointslices"))
	s.movePods(s.vms[2])
}

func TestFailuresShowInTheStandardSeries(t *testing.T) {
	s := newScene(t).serve()
	s.Infra.Inject(lab.Status(http.StatusInternalServerError).Times(6).On("update", "endpointslices"))
	s.movePods(s.vms[2])
	s.Eventually(func() error {
		metrics, err := s.replica.Metrics()
		if err != nil {
			return err
		}
		errors, retries := metrics.Sum(
			"controller_runtime_reconcile_errors_total",
			"controller=slice",
		), metrics.Sum(
			"workqueue_retries_total",
			"controller=slice",
		)
		// Six back-offs from 25 ms on add up to 1.5 s. A change that comes in between ends one of them early.
		waited := metrics["kvfleet_propagation_seconds"].GetMetric()[0].GetHistogram().GetSampleSum()
		if errors < 6 || retries < 6 || waited < 0.75 {
			return fmt.Errorf("%v errors, %v retries, and %v s from the change to its slice", errors, retries, waited)
		}
		return nil
	})
}

func TestOrphansGraceAddsUpOverReconnections(t *testing.T) {
	s := newScene(t).serve("--offboard-grace=4s")
	s.tenant.Proxy.Inject(
		lab.Status(http.StatusServiceUnavailable).On("patch", "services"),
	) // so that it gets no new finalizer
	s.web.Edit(func(service *corev1.Service) { service.Finalizers = nil })
	s.web.Delete()
	cut := time.Now()
	s.Within(2*lab.Patience, func() error {
		if s.replica.HasTenants(1, "engaged")() != nil {
			cut = time.Now()
		} else if time.Since(cut) > 2*time.Second {
			s.tenant.Proxy.Cut()
			cut = time.Now()
		}
		return s.web.Parked()
	})
}
