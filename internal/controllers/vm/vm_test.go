package vm

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/testworld"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

func TestEachNodeThatMayRunInTheVMIsFound(t *testing.T) {
	world, conn := testworld.New(), &remote.Connection{Cache: remote.NewCache()}
	world.A.FirmwareUUID = "uuid-a"
	for _, node := range []*model.Node{
		{Name: "by-provider-id", ProviderID: names.ProviderIDPrefix + "a"},
		{Name: "by-label", InstanceID: "a"},
		{Name: "by-uuid", SystemUUID: "uuid-a"},
		{Name: "of-another", ProviderID: names.ProviderIDPrefix + "b", SystemUUID: "uuid-b"},
	} {
		conn.Nodes.Set(store.Key{Name: node.Name}, store.Entry[model.Node]{Value: node})
	}
	for _, test := range []struct {
		name string
		key  store.Key
		conn *remote.Connection
		want []string
	}{
		{"a running VM", store.Key{Name: "a"}, conn, []string{"a", "by-label", "by-provider-id", "by-uuid"}},
		{"a VM that is gone, with its hostname", store.Key{Namespace: "guest", Name: "gone"}, conn, []string{"gone", "guest"}},
		{"a firmware UUID that a VM has given up", store.Key{Name: "uuid-b"}, conn, []string{"of-another", "uuid-b"}},
		{"a tenant that is down", store.Key{Name: "a"}, nil, nil},
	} {
		var r Reconciler
		var got []string
		r.Notify(func(_ *engine.Work, nodes []string) { got = slices.Sorted(slices.Values(nodes)) })
		if _, err := r.Reconcile(t.Context(), &engine.Work{Key: test.key, Conn: test.conn, Snapshot: world.Caches}); err != nil {
			t.Fatal(err)
		}
		testworld.Check(t, test.name, got, test.want)
	}
}

// openGate returns a Gate that serves every namespace.
func openGate(t *testing.T) *shard.Gate {
	gate, opened := shard.New(shard.Options{Name: "kvfleet", Namespace: "system", Shards: 1, DryRun: true}), make(chan error, 2)
	gate.Subscribe(func(*shard.Ownership) { opened <- nil })
	mgr, err := mcmanager.New(&rest.Config{Host: "https://server.invalid"}, nil, manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	if err == nil {
		err = gate.SetupWithManager(t.Context(), mgr)
	}
	if err == nil {
		go func() { opened <- mgr.Start(t.Context()) }()
		err = <-opened
	}
	if err != nil {
		t.Fatal(err)
	}
	return gate
}

func TestWhichVMIsAChangeWakes(t *testing.T) {
	gate := openGate(t)
	change := func(edit func(*model.VMI)) func(*testworld.World) {
		return func(w *testworld.World) {
			vmi := *w.A
			vmi.Labels = maps.Clone(vmi.Labels)
			edit(&vmi)
			w.Caches.Infra.VMIs.Set(vmi.Key, store.Entry[model.VMI]{Value: &vmi})
		}
	}
	for _, test := range []struct {
		name   string
		change func(*testworld.World)
		want   []string
	}{
		{"a move", change(func(vmi *model.VMI) { vmi.Host = "elsewhere" }), []string{"a"}},
		{"a label that no policy reads", change(func(vmi *model.VMI) { vmi.Labels["idle"] = "x" }), []string{}},
		{"a worker's label", change(func(vmi *model.VMI) { vmi.Labels["cluster.x-k8s.io/role"] = "control-plane" }), []string{"a"}},
		{"the tenant's label", change(func(vmi *model.VMI) { delete(vmi.Labels, names.ClusterLabel) }), []string{"a"}},
		{"an address that another reports", change(func(vmi *model.VMI) {
			vmi.Networks = []model.Network{{Name: "default", Addresses: []model.Address{{IP: netip.MustParseAddr("10.0.0.2")}}}}
		}), []string{"a", "b"}},
		{"a new launcher", func(w *testworld.World) {
			launcher := &model.Launcher{Key: store.Key{Namespace: "infra", Name: "pod"}, VMI: w.B.UID}
			w.Caches.Infra.Launchers.Set(launcher.Key, store.Entry[model.Launcher]{Value: launcher})
		}, []string{"b"}},
	} {
		world, woken := testworld.New(), sets.New[string]()
		fleet := engine.New(engine.Options{Policies: &policy.Settings{}, Gate: gate, Infra: world.Caches.Infra})
		fleet.Directory = kubeconfig.New(provider.Options{Client: (&apitest.Server{}).Client()}).Directory()
		ctx, cancel := context.WithCancel(t.Context())
		fleet.NewConnector(ctx, &provider.DiscoveredTenant{ID: world.ID, Location: provider.Location{Name: world.ID}}, nil)
		Watch(ctx, fleet, func(vmi *model.VMI) { woken.Insert(vmi.Key.Name) })
		test.change(world)
		testworld.Check(t, test.name, sets.List(woken), test.want)
		cancel()
	}
}
