package node

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

// fixture reconciles the Node a, which is at version 1.
type fixture struct {
	*testworld.Replica
	reconciler reconciler
	node       *model.Node
}

func withFixture(t *testing.T, test func(*fixture)) {
	testworld.WithReplica(t, func(r *testworld.Replica) {
		f := &fixture{Replica: r, node: r.Inventory.Node("a")}
		r.Conn.Nodes.Set(store.Key{Name: "a"}, store.Entry[model.Node]{Value: f.node, Version: "1"})
		test(f)
	})
}

func (f *fixture) reconcile() (time.Duration, error) {
	return f.reconciler.reconcile(f.Context(), f.Work(), "a")
}

func uninitialized(f *fixture) {
	f.node.ProviderID, f.node.Addresses = "", nil
	f.node.Taints = []corev1.Taint{{Key: names.UninitializedTaint}}
}

func withoutVM(f *fixture) {
	f.node.Ready = corev1.ConditionUnknown
	f.Caches.Infra.VMIs.Set(f.A.Key, store.Entry[model.VMI]{})
}

const addressPatch = `PATCH status {"metadata":{"resourceVersion":"1"},` +
	`"status":{"addresses":[{"address":"10.0.0.1","type":"InternalIP"}]}}`

func TestWrites(t *testing.T) {
	for _, test := range []struct {
		name    string
		prepare func(*fixture)
		want    []string
		fails   bool
	}{
		{name: "a Node that is in step gets none", prepare: func(*fixture) {}},
		{
			name:    "a new Node has its addresses before its taint goes",
			prepare: uninitialized,
			want: []string{
				addressPatch,
				`PATCH a {"metadata":{"resourceVersion":"2"},"spec":{"providerID":"kubevirt://a","taints":null}}`,
				"Normal NodeInitialized",
			},
		},
		{
			name: "a label that the VMI has lost is removed, and no other",
			prepare: func(f *fixture) {
				f.Policy.Nodes.VMILabels, f.node.Labels = []string{"pool"}, map[string]string{"pool": "gpu"}
			},
			want: []string{`PATCH a {"metadata":{"labels":{"pool":null},"resourceVersion":"1"}}`},
		},
		{
			name:    "a problem is told once",
			prepare: func(f *fixture) { f.node.ProvidedIPs = "10.9.9.9" },
			want:    []string{"Warning ProvidedIPMismatch"},
		},
		{
			name:    "a Node whose VM is gone is deleted",
			prepare: withoutVM,
			want:    []string{"DELETE a at 1", "Normal NodeDeleted"},
		},
		{
			name: "but not if a live read finds the VM",
			prepare: func(f *fixture) {
				withoutVM(f)
				f.InfraServer.Inject(func(apitest.Request) *http.Response {
					return testworld.JSON(`{"items": [{"metadata": {"name": "a"}}]}`)
				})
			},
		},
		{
			name: "nor if that read fails",
			prepare: func(f *fixture) {
				withoutVM(f)
				f.InfraServer.Inject(apitest.Status(http.StatusNotFound, 0))
			},
			fails: true,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				test.prepare(f)
				for range 2 { // the second comes before the watch shows a write
					if _, err := f.reconcile(); (err != nil) != test.fails {
						f.Fatalf("got the error %v", err)
					}
				}
				f.ExpectWrites(test.want...)
			})
		})
	}
}

func TestAProblemThatComesBackIsToldAgain(t *testing.T) {
	withFixture(t, func(f *fixture) {
		for _, provided := range []string{"10.9.9.9", "", "10.9.9.9"} {
			f.node.ProvidedIPs = provided
			_, err := f.reconcile()
			f.Must(err)
		}
		f.ExpectWrites("Warning ProvidedIPMismatch", "Warning ProvidedIPMismatch")
	})
}

func TestANewAddressWaitsForTheSlices(t *testing.T) {
	for _, test := range []struct {
		name       string
		otherMoves []string
		want       time.Duration
	}{
		{"a single move", nil, addressDelay},
		{"many moves in few namespaces", []string{"infra", "x", "x", "x"}, addressDelay},
		{"a drain", []string{"x", "y"}, addressDelayInDrain},
	} {
		t.Run(test.name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				f.node.Addresses[0].Address = "10.0.0.9"
				for _, namespace := range test.otherMoves {
					f.reconciler.drain.noteMove(namespace)
				}
				wait, err := f.reconcile()
				if err != nil || wait != test.want {
					f.Fatalf("it waits %v, with the error %v; want %v", wait, err, test.want)
				}
				f.ExpectWrites()

				time.Sleep(wait)
				for _, namespace := range test.otherMoves { // moves that go on add no further wait
					f.reconciler.drain.noteMove(namespace)
				}
				_, err = f.reconcile()
				f.Must(err)
				f.ExpectWrites(addressPatch)
			})
		})
	}
}
