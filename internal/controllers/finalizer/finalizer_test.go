package finalizer

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

func TestWrites(t *testing.T) {
	const (
		start  = `PATCH web {"metadata":{"resourceVersion":"1",`
		add    = start + `"finalizers":["service.kubernetes.io/load-balancer-cleanup"]}}`
		remove = start + `"$deleteFromPrimitiveList/finalizers":["service.kubernetes.io/load-balancer-cleanup"]}}`
	)
	for _, test := range []struct {
		name                            string
		hasFinalizer, deleting, hasTwin bool
		want                            []string
	}{
		{name: "a new Service gets it before its twin exists", want: []string{add}},
		{name: "a served Service needs no write", hasFinalizer: true, hasTwin: true},
		{name: "a deleted Service keeps it while it has a twin", hasFinalizer: true, deleting: true, hasTwin: true},
		{name: "and then loses it", hasFinalizer: true, deleting: true, want: []string{remove}},
	} {
		t.Run(test.name, func(t *testing.T) {
			testworld.WithReplica(t, func(r *testworld.Replica) {
				r.Service.HasFinalizer, r.Service.Deleting = test.hasFinalizer, test.deleting
				r.Service.Conditions = []metav1.Condition{{Type: names.ReadyCondition}}
				r.CacheService(r.Service)
				if test.hasTwin {
					r.CacheTwin(r.Twin)
				}
				for range 2 { // the second comes before the watch shows a write
					_, err := reconciler{}.reconcile(r.Context(), r.Work(), r.Key)
					r.Must(err)
				}
				r.ExpectWrites(test.want...)
			})
		})
	}
}
