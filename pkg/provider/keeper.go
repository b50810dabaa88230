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

// engageTimeout bounds what one tenant can take of the lock under which the manager engages all.
const engageTimeout = 10 * time.Second

// keeper keeps one tenant connected and engaged. It has a goroutine only while there is something to do.
type keeper struct {
	provider *Provider
	id, name tenant.ID
	// within is the context of the shard, or of the Provider, and ctx the keeper's own.
	within, ctx context.Context
	stop        context.CancelFunc
	// wakes counts the calls of Wake that no step has answered. Whoever raises it from zero runs the steps.
	wakes     atomic.Int64
	alarm     *time.Timer
	connector Connector
	dialer    dialer
	engaged   atomic.Pointer[connection]
	disengage context.CancelFunc
}

func startKeeper(within context.Context, p *Provider, entry *DiscoveredTenant) *keeper {
	k := &keeper{provider: p, id: entry.ID, name: entry.Name, within: within}
	k.ctx, k.stop = context.WithCancel(within)
	k.wakes.Store(1) // no step comes before the tenant's turn to join
	k.alarm = time.AfterFunc(longestPause, k.Wake)
	if p.options.NewConnector != nil {
		k.connector = p.options.NewConnector(k.ctx, entry, k)
	} else {
		k.connector = newOrdinaryConnector(k.ctx, p, entry)
	}
	k.dialer = dialer{secrets: p.directory, redials: p.redials, connect: k.connector.Connect, wake: k.Wake}
	context.AfterFunc(k.ctx, func() { p.remove(k); k.Wake() }) // the last step stops the alarm
	go func() {
		_ = p.joins.Wait(k.ctx) // run sees for itself that ctx has ended
		k.run()
	}()
	return k
}

// Wake implements Control.
func (k *keeper) Wake() {
	if k.wakes.Add(1) == 1 {
		go k.run()
	}
}

// Reconnect implements Control.
func (k *keeper) Reconnect() {
	k.dialer.outdated.Store(true)
	k.Wake()
}

// run takes steps until no Wake is left unanswered.
func (k *keeper) run() {
	for wakes := k.wakes.Load(); wakes > 0; wakes = k.wakes.Add(-wakes) {
		entry := k.provider.directory.Lookup(k.name)
		if k.alarm.Stop(); k.ctx.Err() != nil || entry == nil || entry.ID != k.id {
			continue
		}
		next := time.Now().Add(longestPause)
		if err := metrics.Contain(func() error { next = k.step(k.ctx, entry); return nil }); err != nil {
			_ = metrics.Contain(func() error { k.connector.Admit(Status{Entry: entry, KubeconfigError: refusal{err}}); return nil })
		}
		if !next.IsZero() {
			k.alarm.Reset(time.Until(next))
		}
	}
}

// step brings the connection and the engagement up to date, and says when to look again, if ever.
func (k *keeper) step(ctx context.Context, entry *DiscoveredTenant) (next time.Time) {
	if entry.Invalid == "" {
		next = k.dialer.maintain(ctx, entry)
	}
	conn := k.dialer.conn
	engage, recheck := k.connector.Admit(k.dialer.status(entry))
	if !engage || entry.Invalid != "" {
		conn = nil
	}
	if err := k.engage(conn); err != nil {
		conn.close(fmt.Errorf("engage: %w", err))
	}
	if next.IsZero() || !recheck.IsZero() && recheck.Before(next) {
		return recheck
	}
	return next
}

// engage makes conn, which may be nil, the tenant's engaged connection.
func (k *keeper) engage(conn *connection) error {
	if k.engaged.Swap(conn) == conn {
		return nil
	}
	if k.disengage != nil {
		k.disengage()
		k.disengage = nil
	}
	if conn == nil {
		return nil
	}
	var engagement context.Context
	engagement, k.disengage = context.WithCancel(conn.Context())
	deadline := time.AfterFunc(engageTimeout, func() { conn.close(errors.New("the watches did not sync in time")) })
	defer deadline.Stop()
	if err := k.provider.index(engagement, conn); err != nil {
		return err
	}
	return k.provider.manager.Engage(engagement, multicluster.ClusterName(k.name.String()), conn.Connection)
}
