package service

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

func TestAStatusPatchNamesOnlyWhatIsKvfleetsAndTheVersionThatWasRead(t *testing.T) {
	testworld.WithReplica(t, func(r *testworld.Replica) {
		r.Service.Conditions = []metav1.Condition{{Type: names.DegradedCondition}}
		r.CacheService(r.Service)
		entry := r.Conn.Services.Entry(r.Key)

		r.Must(patchStatus(r.Context(), r.Work(), entry, servicestatus.Current(r.Service)))
		r.ExpectWrites()

		r.Must(patchStatus(r.Context(), r.Work(), entry, corev1.ServiceStatus{}))
		r.ExpectWrites(`PATCH status {"metadata":{"resourceVersion":"1"},"status":{"loadBalancer":{"ingress":null},` +
			`"conditions":[{"type":"kvfleet.io/Degraded","$patch":"delete"}]}}`)
		if r.Conn.Services.Entry(r.Key).Behind() == 0 {
			r.Error("the next write would not wait for the watch")
		}
	})
}
