// Package controller carries out what the core decides. There are five controllers:
//
//   - twin writes twins and slices. It reads only caches, so no tenant can block it.
//   - service writes a tenant Service's finalizer, status and Events, and releases its twins.
//   - node writes a tenant's Nodes.
//   - vm finds the twins and Nodes that a changed VM touches, on its tenant's own time.
//   - offboard releases the twins of a tenant that is gone.
//
// A request's cluster name is the tenant's infra ID, also for events in the infra cluster.
package controller

import (
	"context"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/fleet"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/shard"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Options are what the controllers work with.
type Options struct {
	desired.Installation
	Fleet     *fleet.Fleet
	Directory *infra.Directory
	Infra     *infra.Cache
	// Client reaches the infra cluster.
	Client client.Client
	// Grace is the wait before a release that no finalizer asked for.
	Grace  time.Duration
	DryRun bool
}

// Controllers is the five controllers and what they share.
type Controllers struct {
	Options
	manager                                mcmanager.Manager
	twins, services, nodes, vms, offboards *loop

	mu       sync.RWMutex
	sessions map[tenant.ID]*session
	// byVMLabel finds the sessions that may own a VM from the VM's labels.
	byVMLabel  map[vmLabel][]*session
	departures map[tenant.ID]*departure
}

// Setup adds the controllers to the manager. They follow the infra cluster until ctx ends.
func Setup(ctx context.Context, manager mcmanager.Manager, options Options) (*Controllers, error) {
	c := &Controllers{
		Options: options, manager: manager,
		sessions: map[tenant.ID]*session{}, byVMLabel: map[vmLabel][]*session{}, departures: map[tenant.ID]*departure{},
	}
	c.twins = &loop{name: "twin", key: "twin", on: c.Twins || c.Slices, workers: 16, perTenant: 4, work: (*pass).reconcileTwin}
	c.services = &loop{name: "service", key: "service", on: c.Twins, workers: 32, perTenant: 2, waitsOnTenant: true, work: (*pass).reconcileService}
	c.nodes = &loop{name: "node", key: "node", on: c.Nodes, workers: 32, perTenant: 2, waitsOnTenant: true, work: (*pass).reconcileNode}
	c.vms = &loop{name: "vm", on: true, workers: 4, perTenant: 1, work: (*pass).fanOut}
	c.offboards = &loop{name: "offboard", on: c.Twins, workers: 2, perTenant: 1, work: (*pass).reconcileDeparture}
	for _, l := range []*loop{c.twins, c.services, c.nodes, c.vms, c.offboards} {
		if err := l.setup(c); err != nil {
			return nil, err
		}
	}
	c.watchInfra(ctx)
	return c, manager.Add(c)
}

// Start makes Controllers a runnable, so that the manager tells it of each engagement.
func (c *Controllers) Start(context.Context) error { return nil }

// Serve queues the twins of a shard that the replica has just taken. Migrations are thus followed,
// and departures noticed, even for tenants that never connect.
func (c *Controllers) Serve(term *shard.Term) {
	for _, twin := range c.Infra.Services.All() {
		if origin, isTwin := names.OriginOf(twin); isTwin && c.Fleet.Term(twin.Namespace) == term {
			c.twins.addBacklog(origin.InfraID, table.Key{Name: twin.Name})
			c.wakeOffboard(origin.InfraID)
		}
	}
}
