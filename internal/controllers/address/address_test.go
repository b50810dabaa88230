package address_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvfleet/kvfleet/internal/writer"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controllers/address"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/testworld"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

// rig has a twin at version 7 that was just parked for an hour, and notes the writes to the infra cluster.
// Its cache shows none of them.
type rig struct {
	*testing.T
	server apitest.Server
	work   *engine.Work
	twin   *corev1.Service
	writes []string
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r, world := &rig{T: t}, testworld.New()
		r.server.Inject(r.accept)
		*world.Caches.Remote = remote.NewCache()
		world.Policy.Services.RetainFor = time.Hour
		r.twin = twinplan.End(world.Tenant, world.Twin, nil, time.Now()).Parked
		r.twin.UID, r.twin.ResourceVersion = "twin", "7"
		world.Caches.Infra.Services.Set(client.ObjectKeyFromObject(r.twin), store.Entry[corev1.Service]{Value: r.twin})
		world.Caches.Infra.Slices.Set(client.ObjectKeyFromObject(world.Written[0]), store.Entry[discoveryv1.EndpointSlice]{Value: world.Written[0]})

		fleet := engine.New(engine.Options{Policies: &policy.Settings{}, Gate: shard.New(shard.Options{}), Infra: world.Caches.Infra})
		fleet.Directory = kubeconfig.New(provider.Options{Client: r.server.Client()}).Directory()
		entry := &provider.DiscoveredTenant{ID: world.ID, Location: provider.Location{Name: world.ID}}
		r.work = &engine.Work{
			Tenant: fleet.NewConnector(t.Context(), entry, nil).(*engine.Tenant), Snapshot: world.Caches, ToInfra: writer.Writer{Client: r.server.Client()},
		}
		test(r)
	})
}

func (r *rig) accept(request apitest.Request) *http.Response {
	body, _ := io.ReadAll(request.Body)
	write := request.Verb + " " + strings.Replace(request.Resource, r.twin.Name, "twin", 1)
	switch object, _, _ := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil); object := object.(type) {
	case *corev1.Event:
		write = object.Type + " " + object.Reason
	case *metav1.DeleteOptions:
		write += " at " + ptr.Deref(object.Preconditions.ResourceVersion, "any version")
	default:
		write += " " + string(body)
	}
	r.writes = append(r.writes, write)
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader("{}"))}
}

func (r *rig) sweepAfter(wait time.Duration, want ...string) (recheck time.Duration) {
	r.Helper()
	time.Sleep(wait)
	r.writes = nil
	recheck, err := address.Sweep(r.Context(), r.work, time.Now())
	if err != nil {
		r.Fatal(err)
	}
	testworld.Check(r.T, "writes", r.writes, want)
	return recheck
}

var release = []string{"DELETE twin at 7", "DELETE twin-ipv4-0 at any version", "Normal AddressReleased"}

func TestAParkedTwinIsReleasedOnceWhenItsTimeIsUp(t *testing.T) {
	withRig(t, func(r *rig) {
		if recheck := r.sweepAfter(59 * time.Minute); recheck != time.Minute {
			r.Errorf("it is looked at again in %v, want 1m", recheck)
		}
		r.sweepAfter(time.Minute, release...)
		r.sweepAfter(time.Second)
	})
}

func TestAReleaseThatLosesARaceLeavesTheSlicesAndIsTriedAgain(t *testing.T) {
	withRig(t, func(r *rig) {
		time.Sleep(time.Hour)
		r.server.Inject(apitest.Status(http.StatusConflict, 0))
		_, err := address.Sweep(r.Context(), r.work, time.Now())
		if sent := len(r.server.Requests(http.MethodDelete)) + len(r.server.Requests(http.MethodPost)); !apierrors.IsConflict(err) || sent != 1 {
			r.Fatalf("got %v, after %d writes", err, sent)
		}
		r.server.Inject(r.accept)
		r.sweepAfter(0, release...)
	})
}

func TestATwinWithADamagedTimeStaysAndIsReportedOnce(t *testing.T) {
	withRig(t, func(r *rig) {
		r.twin.Annotations[names.ParkedUntilAnnotation] = "soon"
		r.sweepAfter(24*time.Hour, "Warning ParkingDamaged")
		r.sweepAfter(time.Hour)
	})
}

func TestASelectorIsTakenOffAParkedTwinOnlyAsItWasRead(t *testing.T) {
	withRig(t, func(r *rig) {
		r.twin.Spec.Selector = map[string]string{"app": "any"}
		r.sweepAfter(0, `PATCH twin {"metadata":{"resourceVersion":"7"},"spec":{"selector":null}}`)
	})
}
