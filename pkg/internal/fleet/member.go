package fleet

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/metrics"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/internal/shard"
	"github.com/kvfleet/kvfleet/pkg/internal/status"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// member looks after one tenant for one term, on a goroutine of its own.
type member struct {
	fleet       *Fleet
	term        *shard.Term
	id, infraID tenant.ID
	stop        context.CancelFunc
	woken       chan struct{}

	// These three are read by others.
	engaged atomic.Pointer[remote.Connection]
	row     atomic.Pointer[status.Tenant]
	stance  atomic.Int32

	link      link
	disengage context.CancelFunc
}

func startMember(f *Fleet, term *shard.Term, listing *infra.Listing) *member {
	ctx, stop := context.WithCancel(term.Context())
	m := &member{fleet: f, term: term, id: listing.ID, infraID: listing.InfraID, stop: stop, woken: make(chan struct{}, 1)}
	m.link = link{directory: f.directory, redials: f.redials, wake: m.wake, withLease: f.installation.Twins || f.installation.Nodes}
	m.row.Store(&status.Tenant{ID: m.id.String(), State: status.Connecting, Since: time.Now()})
	go m.run(ctx)
	return m
}

func (m *member) wake() {
	select {
	case m.woken <- struct{}{}:
	default:
	}
}

func (m *member) run(ctx context.Context) {
	defer m.fleet.remove(m)
	defer m.stop()
	if m.fleet.joins.Wait(ctx) != nil {
		return
	}
	for ctx.Err() == nil {
		var alarm <-chan time.Time
		if listing := m.fleet.directory.Lookup(m.infraID); listing != nil && listing.ID == m.id {
			next := time.Now().Add(longestPause)
			if err := metrics.Contain(func() error { next = m.step(ctx, listing); return nil }); err != nil {
				m.publish(ctx, listing, status.Refused, desired.Findingf(names.InvalidTenant, "%v", err))
			}
			if !next.IsZero() {
				alarm = time.After(time.Until(next))
			}
		}
		select {
		case <-ctx.Done():
		case <-m.woken:
		case <-alarm:
		}
	}
}

// step brings the connection, the engagement and the status up to date, and says when to look again.
func (m *member) step(ctx context.Context, listing *infra.Listing) (next time.Time) {
	if listing.Invalid != "" {
		m.publish(ctx, listing, status.Refused, desired.Findingf(names.InvalidTenant, "%s", listing.Invalid))
		return next
	}
	next = m.link.maintain(ctx, listing)
	standby, expiry := m.standby(listing)
	if !expiry.IsZero() && (next.IsZero() || expiry.Before(next)) {
		next = expiry
	}
	state, why := m.state(listing, standby)
	if state == status.Engaged {
		m.engage(ctx, m.link.conn)
	} else {
		m.engage(ctx, nil)
	}
	m.publish(ctx, listing, state, why)
	return next
}

func (m *member) state(listing *infra.Listing, standby desired.Finding) (status.State, desired.Finding) {
	link := &m.link
	switch {
	case listing.Paused:
		return status.Paused, desired.Finding{}
	case listing.Takeover == names.HandBack:
		return status.HandedBack, desired.Finding{}
	case standby.Exists():
		return status.Standby, standby
	case link.conn != nil && link.badSecret.Exists():
		return status.Engaged, desired.Findingf(link.badSecret.Reason, "%s; the earlier kubeconfig stays in use", link.badSecret.Message)
	case link.conn != nil && link.failure != nil && link.inUse != link.latest:
		return status.Engaged, desired.Findingf(names.ConnectionFailed, "the new kubeconfig does not work, so the earlier one stays in use: %v", link.failure)
	case link.conn != nil:
		return status.Engaged, desired.Finding{}
	case link.badSecret.Reason == names.KubeconfigRefused:
		return status.Refused, link.badSecret
	case link.failure == nil:
		return status.Connecting, link.badSecret
	default:
		return classify(link.failure)
	}
}

func classify(err error) (status.State, desired.Finding) {
	state, reason := status.Unreachable, names.ConnectionFailed
	switch {
	case errors.Is(err, remote.ErrLimit):
		state, reason = status.Refused, names.LimitExceeded
	case errors.Is(err, remote.ErrAddressRefused):
		state, reason = status.Refused, names.KubeconfigRefused
	case errors.Is(err, remote.ErrLeaseUnreadable):
		state, reason = status.Standby, names.LeaseUnreadable
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err):
		reason = names.Unauthorized
	}
	return state, desired.Findingf(reason, "%v", err)
}

// engage makes conn, which may be nil, the tenant's engaged connection.
func (m *member) engage(ctx context.Context, conn *remote.Connection) {
	if m.engaged.Swap(conn) == conn {
		return
	}
	if m.disengage != nil {
		m.disengage()
		m.disengage = nil
	}
	if conn == nil {
		return
	}
	var engagement context.Context
	engagement, m.disengage = context.WithCancel(conn.Context())
	if err := m.fleet.manager.Engage(engagement, Name(m.infraID), conn); err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot engage a tenant", "tenant", m.id.String())
		conn.Close()
	}
}

// publish logs a change of state or reason once.
func (m *member) publish(ctx context.Context, listing *infra.Listing, state status.State, why desired.Finding) {
	row := *m.row.Load()
	if connected := m.link.conn != nil; connected != row.Connected {
		if row.Connected, row.LastSync = connected, (time.Time{}); !connected {
			row.LastSync = time.Now().Truncate(time.Second)
		}
	}
	changed := state != row.State || why.Reason != row.Reason
	if changed || withoutDigits(why.Message) != withoutDigits(row.Message) {
		changed = changed || why.Reason == names.KubeconfigRefused // each bad Secret is somebody's own act
		row.State, row.Reason, row.Message = state, why.Reason, why.Message
	}
	if changed && ctx.Err() == nil {
		log := logr.FromContextOrDiscard(ctx).WithValues("tenant", row.ID, "state", state)
		if why.Exists() {
			log = log.WithValues("reason", why.Reason, "message", why.Message)
		}
		log.Info("Tenant changed state")
	}
	row.Object = listing.Object
	m.row.Store(&row)
}

// withoutDigits makes two messages equal that differ only in a port or a stream's number.
func withoutDigits(message string) string {
	return strings.Join(strings.FieldsFunc(message, unicode.IsDigit), "")
}
