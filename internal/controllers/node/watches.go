package node

import (
	"context"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/remote"
)

// WatchInfra leaves the infra cluster to the vm controller, which calls vmChanged.
func (*reconciler) WatchInfra(context.Context) {}

func (r *reconciler) vmChanged(w *engine.Work, nodes []string) {
	for _, node := range nodes {
		r.nodes.Add(w.Tenant, store.Key{Name: node})
	}
}

func (r *reconciler) WatchTenant(ctx context.Context, t *engine.Tenant, conn *remote.Connection) {
	conn.Nodes.Subscribe(ctx, store.Both(func(node *model.Node) {
		r.nodes.Add(t, store.Key{Name: node.Name})
		r.nodes.Bound(t, conn, t.Spec().Policy.Limits.Nodes)
	}))
}

func (r *reconciler) Resync(t *engine.Tenant) {
	if conn := t.Conn(); conn != nil {
		for _, node := range conn.Nodes.All() {
			r.nodes.AddBacklog(t, store.Key{Name: node.Name})
		}
	}
}
