package node

import (
	"context"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/controllers/triggers"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/queue"
	"github.com/kvfleet/kvfleet/internal/remote"
)

// Setup adds the controller.
func Setup(f *fleet.Fleet, on *triggers.Triggers) {
	r := &reconciler{}
	nodes := controller.New(controller.Options{
		Queue:  queue.Options{Name: "node", Workers: 32, PerTenant: 2, MaxBacklog: 64},
		LogKey: "node", MaxObjects: func(limits policy.Limits) int { return limits.Nodes },
	}, r.reconcile)
	on.OnNode(nodes.Add)
	f.OnEngage(func(ctx context.Context, t *fleet.Tenant, conn *remote.Connection) {
		fleet.StateOf[state](t).clear() // its Nodes may have changed while nothing was watching
		conn.Nodes.Subscribe(ctx, store.Both(func(node *model.Node) { nodes.Add(t, node.Name) }))
	})
	f.OnResync(func(t *fleet.Tenant) {
		if conn := t.Conn(); conn != nil {
			for _, node := range conn.Nodes.All() {
				nodes.AddBacklog(t, node.Name)
			}
		}
	})
}
