package fleetclient

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Reading is all that the user may read about one tenant. It stays current until its context ends.
type Reading struct {
	listers.Listers
	// Found is the tenant. Others has its neighbours too, if the Clusters and Secrets may be read.
	Found  *Tenant
	Others Tenants
	// Conn is nil if the tenant is out of reach, and Unreached then says why.
	Conn      *remote.Connection
	Unreached error
	// Unseen says what else could not be read.
	Unseen []string
}

// Read fails only if the infra side of the tenant cannot be shown.
func (c *Client) Read(ctx context.Context, id tenant.ID) (*Reading, error) {
	r := &Reading{}
	if c.FleetUnseen != nil {
		r.Unseen = append(r.Unseen, "the controller's report: "+c.FleetUnseen.Error())
	}
	rules, err := c.Config.Policy(id)
	if err != nil {
		return nil, err
	}
	cache, err := c.Watch(ctx, rules.VMs.Namespace)
	if err != nil {
		return nil, err
	}
	r.Others, r.Unreached = c.Tenants(ctx, id)
	if r.Unreached == nil {
		r.Found, r.Unreached = r.Others.Find(id)
	}
	if r.Unreached != nil {
		// A tenant that has departed, or whose Secret is forbidden, still has its twins.
		r.Found = &Tenant{Spec: &tenantspec.Spec{ID: id, InfraID: c.InfraIDOf(id), Policy: rules}}
		if !apierrors.IsForbidden(r.Unreached) && cache.CountHeld(r.Found.InfraID) == 0 {
			return nil, r.Unreached
		}
	}
	c.Reach(ctx, r, cache)
	return r, nil
}

// Reach connects to r.Found if there is a way, and completes r with the cache of its infra namespace.
func (c *Client) Reach(ctx context.Context, r *Reading, cache *infra.Cache) {
	if r.Found.Announced() || c.TenantConfig != nil {
		r.Conn, r.Unreached = c.Connect(ctx, r.Found)
	}
	var known *remote.Cache
	if r.Conn != nil {
		known = &r.Conn.Cache
	}
	r.Listers = listers.New(c.Installation, r.Found.Spec, cache, known)
}

// ViewOf returns the view of a tenant Service, even one that has lost its twin's name to another.
func (r *Reading) ViewOf(service *model.Service) desired.View {
	view := r.View(r.TwinName(service))
	view.Service, view.Pods = service, r.Remote.PodsOf(service.Key)
	return view
}
