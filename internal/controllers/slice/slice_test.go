package slice

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/testworld"
	"github.com/kvfleet/kvfleet/internal/writer"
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

func TestOnlyATwinWhoseVMHasMovedHasMissedAMigration(t *testing.T) {
	withServedTwin(t, func(r *testworld.Replica) {
		cache := r.Caches.Infra
		for _, step := range []struct {
			moved *model.VMI
			want  bool
		}{{r.B, false}, {r.A, true}} { // the twin's only endpoint is A
			r.EditVMI(step.moved.Key.Name, func(vmi *model.VMI) { vmi.Host = "elsewhere" })
			if got := missedMigration(cache, r.Twin); got != step.want {
				r.Errorf("after %s has moved: got %v, want %v", step.moved.Key.Name, got, step.want)
			}
		}
	})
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

func TestATwinWithNoEndpointGetsOneEvenIfTheCacheIsFull(t *testing.T) {
	withServedTwin(t, func(r *testworld.Replica) {
		r.Policy.Limits.CacheBytes = 1
		emptied := r.Written[0].DeepCopy()
		emptied.Endpoints, emptied.ResourceVersion = nil, "2"
		r.CacheTwin(r.Twin, emptied)
		r.CachePods("b")
		r.Must(reconcileTwin(r))
		r.ExpectWrites("PUT " + emptied.Name)
	})
}

func TestEmptyingASliceIsContestedOnlyIfSomeoneElseFillsIt(t *testing.T) {
	for _, filledByKvfleet := range []bool{true, false} {
		withServedTwin(t, func(r *testworld.Replica) {
			slice := r.Written[0]
			cycle := []diff.Change{{Verb: diff.Update, Slice: slice, Empties: true}, {Verb: diff.Delete, Slice: slice}}
			if filledByKvfleet {
				cycle = append(cycle, diff.Change{Verb: diff.Create, Slice: slice})
			}
			var err error
			for _, change := range slices.Repeat(cycle, 5) {
				send := func() error { return nil }
				err = cmp.Or(err, unlessContested(r.Work(), r.View, sliceplan.Plan{}, change, send))
			}
			if _, contested := errors.AsType[*writer.Contested](err); contested == filledByKvfleet {
				r.Errorf("filled by kvfleet: %v, and the error is %v", filledByKvfleet, err)
			}
		})
	}
}
