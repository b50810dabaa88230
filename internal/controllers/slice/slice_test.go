package slice

import (
	"errors"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

func reconcileTwin(r *testworld.Replica) error {
	_, err := new(reconciler).reconcile(r.Context(), r.Work(), r.Twin.Name)
	return err
}

func withServedTwin(t *testing.T, test func(*testworld.Replica)) {
	testworld.WithReplica(t, func(r *testworld.Replica) {
		r.Policy.Endpoints.HealthChecks = false // they would dial the VMs' addresses
		r.CacheService(r.Service)
		r.CacheTwin(r.Twin, r.Written...)
		test(r)
	})
}

func TestATenantWithAFullCacheCanMoveAndShrinkButNotGrow(t *testing.T) {
	for _, test := range []struct {
		name       string
		cacheBytes int64
		pods       []string
		want       error
	}{
		{"a second VM, with room", 1 << 20, []string{"a", "b"}, nil},
		{"a second VM", 1, []string{"a", "b"}, controller.ErrCacheFull},
		{"a move", 1, []string{"b"}, nil},
		{"no pod", 1, nil, nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			withServedTwin(t, func(r *testworld.Replica) {
				r.Policy.Limits.CacheBytes = test.cacheBytes
				r.CachePods(test.pods...)
				if err := reconcileTwin(r); !errors.Is(err, test.want) {
					r.Fatalf("got the error %v, want %v", err, test.want)
				}
				if test.want == nil {
					r.ExpectWrites("PUT " + r.Written[0].Name)
					return
				}
				r.ExpectWrites()
				if told := r.Owner.SliceFailures.Get(r.Twin.Name, r.Service); told.Reason != names.LimitExceeded {
					r.Errorf("the Service is told %+v", told)
				}
			})
		})
	}
}

func TestNoSliceIsWrittenAfterOneThatFailed(t *testing.T) {
	withServedTwin(t, func(r *testworld.Replica) {
		families := []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
		r.Service.Balancer.Families, r.Twin.Spec.IPFamilies = families, families
		r.CachePods("b")
		r.InfraServer.Inject(apitest.Status(http.StatusInternalServerError, 0))
		err := reconcileTwin(r)
		sent := len(r.InfraServer.Requests(http.MethodPut)) + len(r.InfraServer.Requests(http.MethodPost))
		if err == nil || sent != 1 {
			r.Fatalf("got the error %v, after %d writes", err, sent)
		}
		r.InfraServer.Inject(r.Writes.Accept)
		r.Must(reconcileTwin(r))
		r.ExpectWrites("PUT "+r.Written[0].Name, "POST endpointslices")
	})
}
