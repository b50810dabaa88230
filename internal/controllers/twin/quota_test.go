package twin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/testworld"
	"github.com/kvfleet/kvfleet/internal/writer"
)

var errForbidden = apierrors.NewForbidden(corev1.Resource("services"), "", errors.New("no"))

type fixture struct {
	*testworld.Replica
	quota quota
}

func withFixture(t *testing.T, test func(*fixture)) {
	testworld.WithReplica(t, func(r *testworld.Replica) { test(&fixture{Replica: r}) })
}

// putService caches the nth Service, whose twin takes one node port for each port. It returns the twin's name.
func (f *fixture) putService(n int, ports int32) string {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default",
			Name:      fmt.Sprint("web-", n),
			UID:       types.UID(fmt.Sprint(n, "123abcd-0000-4000-8000-00000000cafe")),
		},
		Spec: corev1.ServiceSpec{
			Type:       corev1.ServiceTypeLoadBalancer,
			IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
		},
	}
	for i := range ports {
		port := corev1.ServicePort{Name: fmt.Sprint("port-", i), Port: 80 + i, NodePort: 30080 + i}
		service.Spec.Ports = append(service.Spec.Ports, port)
	}
	cached := model.NewService(service)
	f.CacheService(cached)
	return cached.Twin
}

func (f *fixture) plan(twin string, wantRefusal names.Reason) twinplan.Plan {
	f.Helper()
	_, plan := f.quota.plan(f.Caches, twin)
	if plan.Refusal.Reason != wantRefusal {
		f.Fatalf("the refusal is %q, want %q", plan.Refusal.Reason, wantRefusal)
	}
	return plan
}

func TestATwinCountsForAsLongAsItsCreateMayLand(t *testing.T) {
	for _, test := range []struct {
		name string
		err  error
		want names.Reason
	}{
		{"it got no answer", context.DeadlineExceeded, names.TooManyLoadBalancers},
		{"it was refused", errForbidden, ""},
		{"it was held back by a contest", &writer.Contested{}, ""},
		{"it was held back by a full cache", controller.ErrCacheFull, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				f.Policy.Services.MaxLoadBalancers = 1
				first, second := f.putService(1, 1), f.putService(2, 1)
				f.plan(first, "")
				plan := f.plan(first, "") // a retry does not count against itself
				f.plan(second, names.TooManyLoadBalancers)
				f.quota.settle(first, plan, false, test.err)
				f.plan(second, test.want)
			})
		})
	}
}

func TestATwinThatIsCachedAndInFlightCountsOnce(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.Policy.Services.MaxLoadBalancers, f.Policy.Services.MaxNodePorts = 2, 2
		f.CacheTwin(f.plan(f.putService(1, 1), "").Twin)
		f.plan(f.putService(2, 1), "")
		f.plan(f.putService(3, 1), names.TooManyLoadBalancers)
	})
}

func TestTheNodePortsOfANewTwinInFlightCount(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.Policy.Services.MaxNodePorts = 5
		f.plan(f.putService(1, 3), "")
		f.plan(f.putService(2, 3), names.TooManyNodePorts)
		f.plan(f.putService(3, 2), "")
	})
}

func TestTheNodePortsOfAnEditInFlightCount(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.Policy.Services.MaxNodePorts = 4
		first := f.putService(1, 1)
		created := f.plan(first, "")
		f.CacheTwin(created.Twin)
		f.quota.settle(first, created, false, nil)

		enlarged := f.plan(f.putService(1, 3), "")
		f.plan(f.putService(2, 2), names.TooManyNodePorts)
		f.plan(f.putService(3, 1), "")
		f.quota.settle(first, enlarged, false, errForbidden)
		f.plan(f.putService(2, 2), "")
	})
}

func TestWaitingTwinsAreWokenOneAtATimeUntilOneFindsNoRoom(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.Policy.Services.MaxLoadBalancers = 1
		first := f.putService(1, 1)
		plan := f.plan(first, "")
		for n := 2; n <= 4; n++ {
			twin := f.putService(n, 1)
			if woken := f.quota.settle(twin, f.plan(twin, names.TooManyLoadBalancers), false, nil); woken != nil {
				f.Fatalf("a twin that was refused wakes %s", woken)
			}
		}

		second := f.quota.settle(first, plan, false, errForbidden)
		if len(second) != 1 || second[0] == first {
			f.Fatalf("the free place wakes %q", second)
		}
		plan = f.plan(second[0], "")
		f.CacheTwin(plan.Twin)
		third := f.quota.settle(second[0], plan, false, nil)
		if len(third) != 1 || third[0] == second[0] {
			f.Fatalf("the twin that found room wakes %q", third)
		}
		f.plan(third[0], names.TooManyLoadBalancers)
	})
}

func TestFreedNodePortsWakeEveryTwinThatWaitsForSome(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.Policy.Services.MaxNodePorts = 3
		first := f.putService(1, 3)
		created := f.plan(first, "")
		f.CacheTwin(created.Twin)
		waiting := []string{f.putService(2, 1), f.putService(3, 3), f.putService(4, 3)}
		for _, twin := range waiting {
			f.quota.settle(twin, f.plan(twin, names.TooManyNodePorts), false, nil)
		}
		if woken := f.quota.settle(first, created, false, nil); woken != nil {
			f.Fatalf("a twin that frees nothing wakes %q", woken)
		}

		view, shrunk := f.quota.plan(f.Caches, f.putService(1, 2))
		woken := f.quota.settle(first, shrunk, freesNodePorts(view, shrunk), nil)
		slices.Sort(woken)
		if !slices.Equal(woken, waiting) {
			f.Fatalf("got %q, want %q", woken, waiting)
		}
	})
}

func TestAFullCacheTakesNoNewOrLargerTwin(t *testing.T) {
	withFixture(t, func(f *fixture) {
		small, large := f.plan(f.putService(1, 1), "").Twin, f.plan(f.putService(1, 3), "").Twin
		f.CacheTwin(small)
		if !fitsCache(f.Work(), nil, large) {
			f.Error("a new twin does not fit into a cache with room")
		}
		f.Policy.Limits.CacheBytes = 1
		if fitsCache(f.Work(), nil, small) || fitsCache(f.Work(), small, large) {
			f.Error("a full cache grows")
		}
		if !fitsCache(f.Work(), small, small) || !fitsCache(f.Work(), large, small) {
			f.Error("a twin that does not grow is refused")
		}
	})
}
