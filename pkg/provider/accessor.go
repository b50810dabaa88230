package provider

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	// engageTimeout bounds how long one tenant can hold the lock under which the manager engages all of them.
	engageTimeout = 10 * time.Second
	// retryAfterPanic is how long an accessor waits before it reconciles again after a panic.
	retryAfterPanic = 12 * time.Second
)

// clusterAccessor keeps one tenant connected and engaged. To keep a large fleet cheap, it has a
// goroutine only while it has something to do.
type clusterAccessor struct {
	provider *Provider
	// id is the tenant's own, and name is its cluster name.
	id, name tenant.ID
	// parent is the context of the tenant's shard, or the Provider's if there is no Gate.
	parent context.Context
	ctx    context.Context
	stop   context.CancelFunc

	// pendingWakes counts the calls of Wake that no reconcile has handled yet. The call that raises it
	// from zero starts the goroutine.
	pendingWakes atomic.Int64
	// engaged is nil while the tenant is not engaged.
	engaged atomic.Pointer[connection]

	// The remaining fields belong to the goroutine.
	timer     *time.Timer
	connector Connector
	dialer    dialer
	disengage context.CancelFunc
}

func startAccessor(parent context.Context, p *Provider, discovered *DiscoveredTenant) *clusterAccessor {
	a := &clusterAccessor{provider: p, id: discovered.ID, name: discovered.Name, parent: parent}
	a.ctx, a.stop = context.WithCancel(parent)
	a.pendingWakes.Store(1) // so that Wake starts no goroutine while the one below waits for its turn
	if p.options.NewConnector != nil {
		a.connector = p.options.NewConnector(a.ctx, discovered, a)
	} else {
		a.connector = newOrdinaryConnector(a.ctx, p, discovered)
	}
	a.dialer = dialer{secrets: p.directory, retryLimiter: p.retryLimiter, connect: a.connector.Connect, wake: a.Wake}
	context.AfterFunc(a.ctx, func() {
		p.remove(a)
		a.Wake() // run stops the timer
	})
	go func() {
		p.connects.Wait(a.ctx) // run checks whether ctx has ended
		a.run()
	}()
	return a
}

// Wake implements Control.
func (a *clusterAccessor) Wake() {
	if a.pendingWakes.Add(1) == 1 {
		go a.run()
	}
}

// Reconnect implements Control.
func (a *clusterAccessor) Reconnect() {
	a.dialer.reconnectRequested.Store(true)
	a.Wake()
}

// run reconciles until no Wake is pending. One reconcile handles all the calls that came before it.
func (a *clusterAccessor) run() {
	for pending := a.pendingWakes.Load(); pending > 0; pending = a.pendingWakes.Add(-pending) {
		if a.timer != nil {
			a.timer.Stop()
		}
		if next := a.reconcileSafely(); !next.IsZero() {
			a.timer = time.AfterFunc(time.Until(next), a.Wake)
		}
	}
}

// reconcileSafely reports a panic to the Connector as a refused kubeconfig, so that one tenant cannot end
// the process.
func (a *clusterAccessor) reconcileSafely() (next time.Time) {
	discovered := a.provider.directory.Lookup(a.name)
	if a.ctx.Err() != nil {
		// Let go of the connection, because a stopped timer may keep the accessor in memory for a while.
		a.engaged.Store(nil)
		a.dialer.conn, a.dialer.attempt = nil, nil
		return time.Time{}
	}
	if discovered == nil || discovered.ID != a.id {
		return time.Time{} // the Provider is about to stop this accessor
	}
	panicked := metrics.Contain(func() error {
		next = a.reconcile(discovered)
		return nil
	})
	if panicked == nil {
		return next
	}
	_ = metrics.Contain(func() error { // a second panic is only counted
		a.connector.Admit(Status{Entry: discovered, KubeconfigError: refusedKubeconfigError{panicked}})
		return nil
	})
	return time.Now().Add(retryAfterPanic)
}

// reconcile brings the connection and the engagement up to date. It returns when it must run again, or
// the zero time if only a Wake can change anything.
func (a *clusterAccessor) reconcile(discovered *DiscoveredTenant) time.Time {
	valid := discovered.Invalid == ""
	var retryAt time.Time
	if valid {
		retryAt = a.dialer.reconcile(a.ctx, discovered)
	}
	admitted, recheckAt := a.connector.Admit(a.dialer.status(discovered))
	var toEngage *connection
	if admitted && valid {
		toEngage = a.dialer.conn
	}
	if err := a.engage(toEngage); err != nil {
		toEngage.close(fmt.Errorf("engage: %w", err))
	}
	return earliest(retryAt, recheckAt)
}

// engage makes conn the tenant's engaged connection. With nil it disengages the tenant, and cannot fail.
func (a *clusterAccessor) engage(conn *connection) error {
	if a.engaged.Swap(conn) == conn {
		return nil
	}
	if a.disengage != nil {
		a.disengage()
		a.disengage = nil
	}
	if conn == nil {
		return nil
	}
	var engagement context.Context
	engagement, a.disengage = context.WithCancel(conn.Context())
	closeConn := conn.close // a stopped timer may linger, and must not keep the connection's caches in memory
	deadline := time.AfterFunc(engageTimeout, func() { closeConn(errors.New("the watches did not sync in time")) })
	defer deadline.Stop()
	if err := a.provider.index(engagement, conn); err != nil {
		return err
	}
	return a.provider.manager.Engage(engagement, multicluster.ClusterName(a.name.String()), conn.Connection)
}

// earliest returns the earlier of two times, where the zero time means never.
func earliest(a, b time.Time) time.Time {
	switch {
	case a.IsZero():
		return b
	case b.IsZero() || a.Before(b):
		return a
	default:
		return b
	}
}
