package listers_test

import (
	"fmt"
	"net/netip"
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

// BenchmarkPodMove is the work between a tenant's event and the write, on the real tables with 100 VMs.
func BenchmarkPodMove(b *testing.B) {
	w := testworld.New()
	var nodes []string
	for i := range 100 {
		name, ip := fmt.Sprint("shop-workers-7d9f8-", i), netip.AddrFrom4([4]byte{10, 1, 0, byte(i + 1)})
		vmi := &model.VMI{
			Key:      store.Key{Namespace: "infra", Name: name},
			UID:      types.UID(name),
			Labels:   w.A.Labels,
			Running:  true,
			Host:     "host",
			Networks: []model.Network{{Name: "default", BehindPod: true, Addresses: []model.Address{{IP: ip}}}},
		}
		w.Caches.Infra.VMIs.Set(vmi.Key, store.Entry[model.VMI]{Value: vmi})
		w.Caches.Infra.Launchers.Set(vmi.Key, store.Entry[model.Launcher]{
			Value: &model.Launcher{Key: vmi.Key, VMI: vmi.UID, Host: vmi.Host, IPs: []netip.Addr{ip}},
		})
		node := &model.Node{Name: name, ProviderID: names.ProviderIDPrefix + name}
		w.Caches.Remote.Nodes.Set(store.Key{Name: name}, store.Entry[model.Node]{Value: node})
		nodes = append(nodes, name)
	}
	w.PodsOn(nodes...)
	w.Written = []*discoveryv1.EndpointSlice{diff.Slices(w.View, sliceplan.Compute(w.View))[0].Slice}
	w.PodsOn(nodes[1:]...)
	b.ReportAllocs()
	for b.Loop() {
		plan := sliceplan.Compute(w.View)
		if changes := diff.Slices(w.View, plan); len(changes) != 1 || len(changes[0].Slice.Endpoints) != 99 {
			b.Fatalf("got %v, want one slice of 99", changes)
		}
		plan.Digest()
	}
}
