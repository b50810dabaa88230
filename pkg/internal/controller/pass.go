package controller

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/pkg/internal/fleet"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/internal/observe"
	"github.com/kvfleet/kvfleet/pkg/internal/queue"
	"github.com/kvfleet/kvfleet/pkg/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/internal/shard"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// persistentAfter is the number of failures in a row, about three seconds' worth, from which a
// failure is no longer taken for a passing one.
const persistentAfter = 7

// pass is one reconcile. Its context ends before the shard's Lease can expire.
type pass struct {
	*Controllers
	ctx     context.Context
	loop    *loop
	request queue.Request
	term    *shard.Term
	done    func()
	infraID tenant.ID

	// listing is nil if nothing announces the tenant, and session unless it is engaged.
	listing *infra.Listing
	session *session
	// tenant is set when there is a listing, and by observeDeparted.
	tenant            observe.Tenant
	toInfra, toTenant kube.Writer
}

// begin returns nil when the replica may not write for the tenant. Whatever lifts that queues the
// tenant's work again.
func (c *Controllers) begin(ctx context.Context, l *loop, req queue.Request) *pass {
	p := &pass{Controllers: c, loop: l, request: req, infraID: fleet.InfraID(req.ClusterName)}
	p.term, p.listing = c.Fleet.Term(p.infraID.Namespace), c.Directory.Lookup(p.infraID)
	if p.term == nil || p.listing != nil && p.listing.Frozen() {
		return nil
	}
	var admitted bool
	if p.ctx, p.done, admitted = p.term.Begin(); !admitted {
		return nil
	}
	p.ctx = logr.NewContext(p.ctx, l.logger(req))
	p.toInfra = kube.Writer{Client: c.Client, Target: kube.Infra, DryRun: c.DryRun}
	if p.listing == nil {
		return p
	}
	var known *remote.Cache
	if engaged, err := c.manager.GetCluster(ctx, req.ClusterName); err == nil {
		if s := c.sessionOf(p.infraID); s != nil && engaged == s.conn && s.id == p.listing.ID {
			p.session, known = s, &s.conn.Cache
			p.toTenant = kube.Writer{Client: engaged.GetClient(), Target: kube.Tenant, DryRun: c.DryRun}
		}
	}
	p.tenant = observe.New(c.Installation, p.listing, c.Infra, known)
	return p
}

// observeDeparted sets the tenant from what a twin remembers of it, and reports whether it could.
func (p *pass) observeDeparted(twin table.Key) bool {
	if service := p.Infra.Services.Get(twin); service != nil {
		if listing := p.Directory.Departed(service); listing != nil && listing.InfraID == p.infraID {
			p.tenant = observe.New(p.Installation, listing, p.Infra, nil)
			return true
		}
	}
	return false
}

// end charges the tenant for the writes that were made for it.
func (p *pass) end() {
	p.done()
	if writes := p.toInfra.Attempts + p.toTenant.Attempts; writes > 0 {
		limits := p.tenant.Policy.Limits
		if p.loop.fair.Charge(p.request, writes, limits.WritesPerSecond, limits.WriteBurst) && p.session != nil {
			p.session.throttled.Store(new(time.Now()))
		}
	}
}

// noteOutcome marks a tenant's row if a write at its version has shown that there is a later one.
func noteOutcome[T any](rows *table.Table[T], key table.Key, version string, answer metav1.Object, err error) {
	if now := answer.GetResourceVersion(); apierrors.IsConflict(err) || now != "" && now != version {
		rows.Supersede(key, version)
	}
}
