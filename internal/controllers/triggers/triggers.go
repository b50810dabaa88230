// Package triggers maps each change in a cache to the twins, Services and Nodes that it concerns. Several
// controllers compute from the same inputs, so they subscribe here, and each input is listed only once.
package triggers

import (
	"context"
	"time"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/queue"
)

// Triggers calls its subscribers when their inputs change. All must subscribe before the manager starts,
// and none may block.
type Triggers struct {
	fleet *fleet.Fleet
	vms   *controller.Controller[vmKey]

	onTwin      []func(*fleet.Tenant, string)
	onEndpoints []func(*fleet.Tenant, string, time.Time)
	onService   []func(*fleet.Tenant, store.Key)
	onNode      []func(*fleet.Tenant, string)
}

// ofTenant is the key of one tenant's object.
type ofTenant[K comparable] struct {
	tenant *fleet.Tenant
	key    K
}

// Setup subscribes to the caches until ctx ends. It must come before the set-up of the controllers.
func Setup(ctx context.Context, f *fleet.Fleet) *Triggers {
	tr := &Triggers{fleet: f}
	tr.vms = controller.New(controller.Options{
		Queue: queue.Options{Name: "vm", Workers: 4, PerTenant: 1}, IgnoresPolicy: true,
	}, tr.mapVM)
	tr.watchTwins(ctx)
	tr.watchVMs(ctx)
	tr.watchVMsPresence(ctx)
	tr.watchMachines(ctx)
	tr.watchAllocators(ctx)
	tr.watchDataPlane(ctx)
	f.OnHealth(func(t *fleet.Tenant, twin string) { tr.endpointsChanged(t, twin, time.Now()) })
	f.OnEngage(tr.watchServices)
	f.OnEngage(tr.watchPods)
	return tr
}

// OnTwin calls changed with the name of a twin, which need not exist, when the twin or its Service has
// changed, or another twin, Service or allocator's Event that its plan depends on.
func (tr *Triggers) OnTwin(changed func(t *fleet.Tenant, twin string)) {
	tr.onTwin = append(tr.onTwin, changed)
}

// OnEndpoints calls changed with the name of a twin when a pod, Node, VM or health check has changed that its
// endpoints depend on. seen is when the change arrived.
func (tr *Triggers) OnEndpoints(changed func(t *fleet.Tenant, twin string, seen time.Time)) {
	tr.onEndpoints = append(tr.onEndpoints, changed)
}

// OnService calls changed with the key of a tenant Service, which need not exist, when it or a twin that is
// labelled for it has changed. Services that kvfleet has nothing to do with are left out.
func (tr *Triggers) OnService(changed func(t *fleet.Tenant, service store.Key)) {
	tr.onService = append(tr.onService, changed)
}

// OnNode calls changed with the name of a tenant Node, which need not exist, when its VM has changed.
func (tr *Triggers) OnNode(changed func(t *fleet.Tenant, node string)) {
	tr.onNode = append(tr.onNode, changed)
}

func (tr *Triggers) twinChanged(t *fleet.Tenant, twin string) {
	for _, changed := range tr.onTwin {
		changed(t, twin)
	}
}

func (tr *Triggers) endpointsChanged(t *fleet.Tenant, twin string, seen time.Time) {
	for _, changed := range tr.onEndpoints {
		changed(t, twin, seen)
	}
}

func (tr *Triggers) serviceChanged(t *fleet.Tenant, service store.Key) {
	for _, changed := range tr.onService {
		changed(t, service)
	}
}

func (tr *Triggers) nodeChanged(t *fleet.Tenant, node string) {
	for _, changed := range tr.onNode {
		changed(t, node)
	}
}
