package loadbalancer

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/kvfleet/kvfleet/internal/writer"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

func TestPatchesOfAServiceNameOnlyWhatIsKvfleetsAndFollowItsVersion(t *testing.T) {
	var server apitest.Server
	var patches []string
	server.Inject(func(r apitest.Request) *http.Response {
		body, _ := io.ReadAll(r.Body)
		patches = append(patches, r.Resource+" "+string(body))
		return &http.Response{
			StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}},
			Body: io.NopCloser(strings.NewReader(`{"metadata": {"resourceVersion": "2"}}`)),
		}
	})
	service := testworld.New().Service
	service.HasFinalizer, service.Conditions = true, []metav1.Condition{{Type: names.DegradedCondition}}
	writer := &serviceWriter{service: service, version: "1", work: &engine.Work{
		Tenant: &engine.Tenant{}, Conn: &remote.Connection{Cache: remote.NewCache()}, ToTenant: writer.Writer{Client: server.Client()},
	}}
	for _, err := range []error{
		writer.setFinalizer(t.Context(), true), writer.setStatus(t.Context(), servicestatus.Current(service)), // both are so already
		writer.setStatus(t.Context(), corev1.ServiceStatus{}), writer.setFinalizer(t.Context(), false),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	testworld.Check(t, "patches", patches, []string{
		`status {"metadata":{"resourceVersion":"1"},"status":{"loadBalancer":{"ingress":null},"conditions":[{"type":"kvfleet.io/Degraded","$patch":"delete"}]}}`,
		`web {"metadata":{"resourceVersion":"2","$deleteFromPrimitiveList/finalizers":["service.kubernetes.io/load-balancer-cleanup"]}}`,
	})
}

func TestATenantWithNoRoomCanMoveAndShrinkButNotGrow(t *testing.T) {
	for _, test := range []struct {
		name       string
		cacheBytes int64
		pods       []string
		fits       bool
	}{
		{"a second VM, with room", 1 << 20, []string{"a", "b"}, true},
		{"a second VM", 1, []string{"a", "b"}, false},
		{"a move", 1, []string{"b"}, true},
		{"no pod", 1, nil, true},
	} {
		world := testworld.New()
		world.Policy.Limits.CacheBytes = test.cacheBytes
		world.Caches.Infra.Services.Set(client.ObjectKeyFromObject(world.Twin), store.Entry[corev1.Service]{Value: world.Twin})
		world.Caches.Infra.Slices.Set(client.ObjectKeyFromObject(world.Written[0]), store.Entry[discoveryv1.EndpointSlice]{Value: world.Written[0]})
		w := &engine.Work{Tenant: &engine.Tenant{InfraID: world.ID}, Snapshot: world.Caches}
		world.PodsOn(test.pods...)
		if changes := diff.Slices(world.View, sliceplan.Compute(world.View)); len(changes) != 1 || slicesFit(w, world.View, changes) != test.fits {
			t.Errorf("%s: want one change of %d, which fits: %v", test.name, len(changes), test.fits)
		}
		if hasRoom := test.cacheBytes > 1; twinFits(w, nil, world.Twin) != hasRoom || !twinFits(w, world.Twin, world.Twin) {
			t.Errorf("%s: a served twin must fit, and a new one only with room", test.name)
		}
	}
}
