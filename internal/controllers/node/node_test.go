package node

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvfleet/kvfleet/internal/writer"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

// rig reconciles the Node a, at version 1, and notes the writes that its tenant accepts.
type rig struct {
	*testing.T
	*testworld.World
	reconciler    reconciler
	owner         engine.Tenant
	infra, tenant apitest.Server
	node          *model.Node
	// onEvent, if set, answers each Event.
	onEvent apitest.Fault
	writes  []string
	changed time.Time
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, World: testworld.New()}
		r.reconciler.slicesBusy = func(*engine.Tenant) bool { return false }
		r.node = r.Inventory.Node("a")
		r.node.UID = "uid-a"
		r.Caches.Remote.Nodes.Set(store.Key{Name: "a"}, store.Entry[model.Node]{Value: r.node, Version: "1"})
		r.tenant.Inject(r.accept)
		r.infra.Inject(func(apitest.Request) *http.Response { return answer(`{"items": []}`) })
		test(r)
	})
}

func answer(body string) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}
}

func (r *rig) accept(request apitest.Request) *http.Response {
	if request.Resource == "events" && r.onEvent != nil {
		return r.onEvent(request)
	}
	body, _ := io.ReadAll(request.Body)
	kind, write := "Node", request.Verb+" "+request.Resource
	object, _, _ := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil) // a patch is no object
	if event, isEvent := object.(*corev1.Event); isEvent {
		kind, write = "Event", fmt.Sprint(event.Type, " ", event.Reason, " ", event.InvolvedObject.UID)
	} else if request.Verb == http.MethodPatch {
		write += " " + string(body)
	}
	r.writes = append(r.writes, write)
	return answer(fmt.Sprintf(`{"apiVersion": "v1", "kind": %q, "metadata": {"name": "a", "resourceVersion": "%d"}}`, kind, 1+len(r.writes)))
}

func (r *rig) reconcile() error {
	_, err := r.reconciler.Reconcile(kube.NoWaiting(r.Context()), &engine.Work{
		Key: store.Key{Name: "a"}, Tenant: &r.owner, Changed: r.changed, Snapshot: r.Caches, Conn: &remote.Connection{Cache: *r.Caches.Remote},
		ToInfra: writer.Writer{Client: r.infra.Client()}, ToTenant: writer.Writer{Client: r.tenant.Client()},
	})
	return err
}

func joined(r *rig) {
	r.node.ProviderID, r.node.Addresses = "", nil
	r.node.Taints = []corev1.Taint{{Key: names.UninitializedTaint}}
}

func withoutVM(r *rig) {
	r.node.Ready = corev1.ConditionUnknown
	r.Caches.Infra.VMIs.Set(r.A.Key, store.Entry[model.VMI]{})
}

func TestWrites(t *testing.T) {
	for _, test := range []struct {
		name    string
		prepare func(*rig)
		want    []string
		fails   bool
	}{
		{name: "a Node that is in step gets none", prepare: func(*rig) {}},
		{name: "a new Node has its addresses before its taint goes", prepare: joined, want: []string{
			`PATCH status {"metadata":{"resourceVersion":"1"},"status":{"addresses":[{"address":"10.0.0.1","type":"InternalIP"}]}}`,
			`PATCH a {"metadata":{"resourceVersion":"2"},"spec":{"providerID":"kubevirt://a","taints":null}}`,
			"Normal NodeInitialized uid-a",
		}},
		{
			name: "a label that the VMI has lost is removed, and no other",
			prepare: func(r *rig) {
				r.Policy.Nodes.VMILabels, r.node.Labels = []string{"pool"}, map[string]string{"pool": "gpu"}
			},
			want: []string{`PATCH a {"metadata":{"labels":{"pool":null},"resourceVersion":"1"}}`},
		},
		{
			name:    "a problem is told once",
			prepare: func(r *rig) { r.node.ProvidedIPs = "10.9.9.9" },
			want:    []string{"Warning ProvidedIPMismatch uid-a"},
		},
		{name: "a Node whose VM is gone is deleted", prepare: withoutVM, want: []string{"DELETE a", "Normal NodeDeleted uid-a"}},
		{name: "but not if a live read finds the VM", prepare: func(r *rig) {
			withoutVM(r)
			r.infra.Inject(func(apitest.Request) *http.Response { return answer(`{"items": [{"metadata": {"name": "a"}}]}`) })
		}},
		{name: "nor if that read fails", fails: true, prepare: func(r *rig) {
			withoutVM(r)
			r.infra.Inject(apitest.Status(http.StatusNotFound, 0))
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				test.prepare(r)
				for range 2 { // the second comes before the watch shows a write
					if err := r.reconcile(); (err != nil) != test.fails {
						r.Fatalf("got the error %v", err)
					}
				}
				testworld.Check(r.T, "writes", r.writes, test.want)
			})
		})
	}
}

func TestTheEventOfAFinishedWriteIsSentAgainIfItIsShed(t *testing.T) {
	shed := apitest.Status(http.StatusTooManyRequests, 60)
	for _, test := range []struct {
		name    string
		prepare func(*rig)
		answer  apitest.Fault
		wait    time.Duration
		want    []string
	}{
		{"initialized", joined, shed, time.Minute, []string{"Normal NodeInitialized uid-a"}},
		{"deleted", withoutVM, shed, time.Minute, []string{"Normal NodeDeleted uid-a"}},
		{"but not for ever", withoutVM, shed, time.Hour, nil},
		{"nor if it is forbidden", withoutVM, apitest.Status(http.StatusForbidden, 0), 0, nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				test.prepare(r)
				r.onEvent = test.answer
				if err := r.reconcile(); kube.Delay(err) != time.Minute && !apierrors.IsForbidden(err) {
					r.Fatalf("got the error %v", err)
				}
				r.Caches.Remote.Nodes.Set(store.Key{Name: "a"}, store.Entry[model.Node]{}) // so the Event cannot follow from the Node
				r.onEvent, r.writes = nil, nil
				time.Sleep(test.wait)
				for range 2 {
					if err := r.reconcile(); err != nil {
						r.Fatal(err)
					}
				}
				testworld.Check(r.T, "writes", r.writes, test.want)
			})
		})
	}
}

func TestANewAddressWaitsForTheSlices(t *testing.T) {
	for _, test := range []struct {
		name            string
		age, busy, want time.Duration
	}{
		{"no slice is due", 0, 0, 0},
		{"until they are written", 0, time.Second, time.Second},
		{"not for ever", 0, time.Hour, slicesFirst},
		{"only once behind other Nodes", slicesFirst, time.Hour, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				began := time.Now()
				r.changed, r.node.Addresses[0].Address = began.Add(-test.age), "10.0.0.9"
				r.reconciler.slicesBusy = func(*engine.Tenant) bool { return time.Since(began) < test.busy }
				if err := r.reconcile(); err != nil || len(r.writes) != 1 || time.Since(began) != test.want {
					r.Errorf("wrote %q after %v, with the error %v; want one write after %v", r.writes, time.Since(began), err, test.want)
				}
			})
		})
	}
}
