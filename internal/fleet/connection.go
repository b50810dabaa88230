package fleet

import (
	"context"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/provider"
)

// engagement is one period in which a tenant is served over one connection.
type engagement struct {
	ctx   context.Context
	conn  *remote.Connection
	since time.Time
}

// Connect implements provider.Connector.
func (t *Tenant) Connect(ctx context.Context, config *rest.Config) (provider.Connection, error) {
	options := remote.Options{WatchLease: t.fleet.Twins || t.fleet.Nodes, TrimAnnotations: true}
	conn, err := remote.Connect(ctx, config, t.ID, t.Spec().Policy, options)
	if err != nil {
		return nil, err
	}
	t.restores.follow(conn)
	conn.Leases.Subscribe(conn.Context(), func(_, _ *remote.Lease) { t.control.Wake() })
	return conn, nil
}

// Conn returns the tenant's connection. It is nil unless the tenant is engaged and its policy is valid.
func (t *Tenant) Conn() *remote.Connection {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.engagement == nil || t.engagement.ctx.Err() != nil || t.Spec().Invalid != "" {
		return nil
	}
	return t.engagement.conn
}

// ConnectedFor is a clock that runs only while the tenant is engaged.
func (t *Tenant) ConnectedFor() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.engagement == nil {
		return t.engagedBefore
	}
	return t.engagedBefore + time.Since(t.engagement.since)
}

func (t *Tenant) engage(ctx context.Context, conn *remote.Connection) {
	e := &engagement{ctx: ctx, conn: conn, since: time.Now()}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endEngagement()
	t.engagement = e
	context.AfterFunc(ctx, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.engagement == e {
			t.endEngagement()
		}
	})
}

func (t *Tenant) endEngagement() {
	if t.engagement != nil {
		t.engagedBefore += time.Since(t.engagement.since)
		t.engagement = nil
	}
}
