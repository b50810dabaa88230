package provider

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/kvfleet/kvfleet/pkg/internal/metrics"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// engageTimeout bounds what one tenant can take of the lock under which the manager engages all.
const engageTimeout = 10 * time.Second

// keeper keeps one tenant connected and engaged, on a goroutine of its own.
type keeper struct {
	provider *Provider
	id, name tenant.ID
	// within is the context of the shard, or of the Provider.
	within    context.Context
	stop      context.CancelFunc
	woken     chan struct{}
	connector Connector
	dialer    dialer

	engaged   atomic.Pointer[connection]
	disengage context.CancelFunc
}

func startKeeper(within context.Context, p *Provider, entry *Entry) *keeper {
	ctx, stop := context.WithCancel(within)
	k := &keeper{provider: p, id: entry.ID, name: entry.Name, within: within, stop: stop, woken: make(chan struct{}, 1)}
	if p.options.NewConnector != nil {
		k.connector = p.options.NewConnector(ctx, entry, k)
	} else {
		k.connector = newOrdinaryConnector(ctx, p, entry)
	}
	k.dialer = dialer{secrets: p.directory, redials: p.redials, connect: k.connector.Connect, wake: k.Wake}
	go k.run(ctx)
	return k
}

// Wake implements Control.
func (k *keeper) Wake() {
	select {
	case k.woken <- struct{}{}:
	default:
	}
}

// Reconnect implements Control.
func (k *keeper) Reconnect() {
	k.dialer.outdated.Store(true)
	k.Wake()
}

func (k *keeper) run(ctx context.Context) {
	defer k.provider.remove(k)
	defer k.stop()
	if k.provider.joins.Wait(ctx) != nil {
		return
	}
	for ctx.Err() == nil {
		var alarm <-chan time.Time
		if entry := k.provider.directory.Lookup(k.name); entry != nil && entry.ID == k.id {
			next := time.Now().Add(longestPause)
			if err := metrics.Contain(func() error { next = k.step(ctx, entry); return nil }); err != nil {
				_ = metrics.Contain(func() error { k.connector.Admit(Status{Entry: entry, KubeconfigError: refusal{err}}); return nil })
			}
			if !next.IsZero() {
				alarm = time.After(time.Until(next))
			}
		}
		select {
		case <-ctx.Done():
		case <-k.woken:
		case <-alarm:
		}
	}
}

// step brings the connection and the engagement up to date, and says when to look again, if ever.
func (k *keeper) step(ctx context.Context, entry *Entry) (next time.Time) {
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
