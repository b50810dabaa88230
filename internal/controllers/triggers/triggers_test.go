package triggers

import (
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

// fixture has a served Service with a pod on the VM a, and notes each call of a subscriber.
type fixture struct {
	*testworld.Replica
	mu    sync.Mutex
	calls []string
}

func withFixture(t *testing.T, test func(*fixture)) {
	testworld.WithReplica(t, func(r *testworld.Replica) {
		f := &fixture{Replica: r}
		r.CacheService(r.Service)
		r.CachePods("a")
		r.CacheTwin(r.Twin, r.Written...)

		on := Setup(r.Context(), r.Fleet)
		on.OnTwin(func(_ *fleet.Tenant, twin string) { f.noteTwin("twin", twin) })
		on.OnEndpoints(func(_ *fleet.Tenant, twin string, _ time.Time) { f.noteTwin("endpoints", twin) })
		on.OnService(func(_ *fleet.Tenant, service store.Key) { f.note("service " + service.Name) })
		on.OnNode(func(_ *fleet.Tenant, node string) { f.note("node " + node) })
		r.Fleet.Resync(r.Owner)
		r.Fleet.OnResync(func(*fleet.Tenant) { f.note("resync") })
		test(f)
	})
}

func (f *fixture) note(call string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, call)
}

func (f *fixture) noteTwin(call, twin string) {
	if twin != f.Twin.Name {
		call += " " + twin
	}
	f.note(call)
}

// expect compares the calls since the last time, in alphabetical order.
func (f *fixture) expect(want ...string) {
	f.Helper()
	synctest.Wait()
	slices.Sort(f.calls)
	testworld.Check(f.T, "calls", f.calls, want)
	f.calls = nil
}

func editVMI(name string, edit func(*model.VMI)) func(*fixture) {
	return func(f *fixture) { f.EditVMI(name, edit) }
}

func editNode(name string, edit func(*model.Node)) func(*fixture) {
	return func(f *fixture) {
		node := *f.Inventory.Node(name)
		edit(&node)
		f.Conn.Nodes.Set(store.Key{Name: name}, store.Entry[model.Node]{Value: &node})
	}
}

func move(vmi *model.VMI) { vmi.Host = "elsewhere" }

type triggerCase struct {
	name   string
	change func(*fixture)
	want   []string
}

func runCases(t *testing.T, cases []triggerCase) {
	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				f.Engage()
				f.expect("resync")
				test.change(f)
				f.expect(test.want...)
			})
		})
	}
}

// The twin is found both by its pod on the VM and by the slice that names the VM.
func TestAChangeOfAVMQueuesEachTwinAndNodeOnce(t *testing.T) {
	runCases(t, []triggerCase{
		{"a move", editVMI("a", move), []string{"endpoints", "node a"}},
		{"a move of a VM without pods", editVMI("b", move), []string{"node b"}},
		{"a label that no policy reads", editVMI("a", func(vmi *model.VMI) { vmi.Labels["idle"] = "x" }), nil},
		{
			name:   "a worker's label",
			change: editVMI("a", func(vmi *model.VMI) { vmi.Labels["cluster.x-k8s.io/role"] = "control-plane" }),
			want:   []string{"endpoints", "node a"},
		},
		{
			name:   "the tenant's label",
			change: editVMI("a", func(vmi *model.VMI) { delete(vmi.Labels, names.ClusterLabel) }),
			want:   []string{"endpoints", "node a"},
		},
		{
			name: "an address that another VM reports",
			change: editVMI("b", func(vmi *model.VMI) {
				addresses := []model.Address{{IP: netip.MustParseAddr("10.0.0.1")}}
				vmi.Networks = []model.Network{{Name: "default", Addresses: addresses}}
			}),
			want: []string{"endpoints", "node a", "node b"},
		},
		{
			name: "a new launcher",
			change: func(f *fixture) {
				launcher := &model.Launcher{Key: store.Key{Namespace: "infra", Name: "pod"}, VMI: f.A.UID}
				f.Caches.Infra.Launchers.Set(launcher.Key, store.Entry[model.Launcher]{Value: launcher})
			},
			want: []string{"endpoints", "node a"},
		},
		{
			name: "a Machine that is being deleted",
			change: func(f *fixture) {
				machine := &infra.DeletingMachine{Tenant: f.ID, VM: "a"}
				f.Fleet.Machines.Deleting.Set(store.Key{Name: "m"}, store.Entry[infra.DeletingMachine]{Value: machine})
			},
			want: []string{"endpoints", "node a"},
		},
	})
}

func TestAMoveReachesItsTwinWhileTheTenantIsDown(t *testing.T) {
	withFixture(t, func(f *fixture) {
		editVMI("a", move)(f)
		f.expect("endpoints")
	})
}

func TestOnlyTheLastVMThatGoesResyncsItsTenant(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.Caches.Infra.VMIs.Set(f.A.Key, store.Entry[model.VMI]{})
		f.expect("endpoints")
		f.Caches.Infra.VMIs.Set(f.B.Key, store.Entry[model.VMI]{})
		f.expect("resync")
	})
}

func TestChangesOfPodsAndNodes(t *testing.T) {
	notReady := func(node *model.Node) { node.Ready = corev1.ConditionUnknown }
	exclude := func(node *model.Node) { node.Excluded = true }
	runCases(t, []triggerCase{
		{"a pod's move", func(f *fixture) { f.CachePods("b") }, []string{"endpoints"}},
		{"a Node with a pod is excluded", editNode("a", exclude), []string{"endpoints"}},
		{"a Node without one is", editNode("b", exclude), nil},
		{"the readiness of a Node with a ready pod", editNode("a", notReady), nil},
	})
}

func TestChangesOfServicesAndTwins(t *testing.T) {
	runCases(t, []triggerCase{
		{
			name: "an edit of the Service",
			change: func(f *fixture) {
				edited := *f.Service
				edited.HasFinalizer = true
				f.CacheService(&edited)
			},
			want: []string{"service web", "twin"},
		},
		{
			name:   "a Service that is no load balancer",
			change: func(f *fixture) { f.CacheService(&model.Service{Key: store.Key{Name: "internal"}}) },
		},
		{
			name: "the twin loses its address",
			change: func(f *fixture) {
				edited := f.Twin.DeepCopy()
				edited.Status = corev1.ServiceStatus{}
				f.CacheTwin(edited)
			},
			want: []string{"service web", "twin"},
		},
		{
			name: "an allocator's Event",
			change: func(f *fixture) {
				failure := &infra.AllocationFailure{Twin: client.ObjectKeyFromObject(f.Twin)}
				entry := store.Entry[infra.AllocationFailure]{Value: failure}
				f.Caches.Infra.AllocationFailures.Set(store.Key{Name: "event"}, entry)
			},
			want: []string{"twin"},
		},
	})
}

func TestEachNodeThatMayRunInAVMIsFound(t *testing.T) {
	cache := *testworld.New().Caches.Remote
	for _, node := range []*model.Node{
		{Name: "by-provider-id", ProviderID: names.ProviderIDPrefix + "a"},
		{Name: "by-label", InstanceID: "a"},
		{Name: "by-uuid", SystemUUID: "uuid-a"},
		{Name: "of-another", ProviderID: names.ProviderIDPrefix + "b", SystemUUID: "uuid-b"},
	} {
		cache.Nodes.Set(store.Key{Name: node.Name}, store.Entry[model.Node]{Value: node})
	}
	for vm, want := range map[vmKey][]string{
		{name: "a", firmwareUUID: "uuid-a"}: {"a", "by-label", "by-provider-id", "by-uuid"},
		{name: "gone", hostname: "guest"}:   {"gone", "guest"},
	} {
		testworld.Check(t, vm.name, slices.Sorted(slices.Values(nodesOf(cache, vm))), want)
	}
}
