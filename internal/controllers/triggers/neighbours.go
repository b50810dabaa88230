package triggers

import (
	"context"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
)

// watchAllocators follows what the programs say that assign and announce addresses.
func (tr *Triggers) watchAllocators(ctx context.Context) {
	cache := tr.fleet.Infra
	twinChanged := func(twin store.Key) {
		if t := tr.fleet.TenantOfTwinNamed(twin.Namespace, twin.Name); t != nil {
			tr.twinChanged(t, twin.Name)
		}
	}
	cache.AllocationFailures.Subscribe(ctx, store.Both(func(f *infra.AllocationFailure) { twinChanged(f.Twin) }))
	cache.Announcers.Subscribe(ctx, store.Both(func(announcer *infra.Announcer) { twinChanged(announcer.Twin) }))
	cache.TwinAddresses.Subscribe(ctx, store.Both(func(twin *infra.TwinAddresses) {
		for _, rival := range cache.RivalsOf(twin) {
			twinChanged(rival)
		}
	}))
	for _, pools := range []*infra.PoolStore{&cache.CiliumPools, &cache.MetalLBPools} {
		pools.Subscribe(ctx, func(_, _ *model.AddressPool) { tr.resyncNamespace(metav1.NamespaceAll) })
	}
}

// watchDataPlane resyncs the tenants of a namespace when OVN-Kubernetes first shows there, or no longer does.
func (tr *Triggers) watchDataPlane(ctx context.Context) {
	var mu sync.Mutex
	known := map[string]model.DataPlane{}
	hasChanged := func(namespace string) bool {
		mu.Lock()
		defer mu.Unlock()
		before, now := known[namespace], tr.fleet.Infra.DataPlaneIn(namespace)
		if now == model.OtherDataPlane {
			delete(known, namespace)
		} else {
			known[namespace] = now
		}
		return now != before
	}
	tr.fleet.Infra.SubscribeToDataPlane(ctx, func(namespace string) {
		if hasChanged(namespace) {
			tr.resyncNamespace(namespace)
		}
	})
}

// resyncNamespace takes the empty name for all namespaces.
func (tr *Triggers) resyncNamespace(namespace string) {
	for _, t := range tr.fleet.Tenants() {
		if slices.Contains([]string{metav1.NamespaceAll, t.Namespace()}, namespace) {
			tr.fleet.Resync(t)
		}
	}
}
