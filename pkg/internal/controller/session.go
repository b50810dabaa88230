package controller

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/fleet"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// session is what the controllers remember during one engagement of a tenant. Losing it costs only
// time: a grace starts over, and verdicts are reached again.
type session struct {
	id, infraID tenant.ID
	policy      *policy.Policy
	conn        *remote.Connection

	// verdicts go from the twin controller to the service controller, by tenant Service.
	verdicts notes[table.Key, verdict]
	// overQuota are the twin names that wait for another twin to go.
	overQuota notes[string, struct{}]
	// orphans holds, by twin name, since when no Service has wanted it.
	orphans notes[string, time.Time]
	nodes   notes[string, nodeNote]
	// creating lets one twin at a time be counted against the quota and created.
	creating  sync.Mutex
	throttled atomic.Pointer[time.Time]
}

type verdict struct {
	desired.Verdict
	service types.UID
	reached time.Time
}

type nodeNote struct {
	answered []netip.Addr
	told     names.Reason
}

type vmLabel struct{ namespace, key, value string }

// Engage implements multicluster.Aware: it follows the tenant's changes until ctx ends, and queues all
// of its objects. Queueing its twins too is what finds orphans.
func (c *Controllers) Engage(ctx context.Context, name multicluster.ClusterName, engaged cluster.Cluster) error {
	conn, isTenant := engaged.(*remote.Connection)
	if !isTenant {
		return fmt.Errorf("%s is a %T, not a tenant connection", name, engaged)
	}
	listing := c.Directory.Lookup(fleet.InfraID(name))
	if listing == nil || listing.Policy == nil {
		return nil // the tenant has just left, which ends ctx
	}
	s := &session{id: conn.Tenant, infraID: fleet.InfraID(name), policy: listing.Policy, conn: conn}
	c.register(ctx, s)
	c.watchTenant(ctx, s)
	for _, service := range conn.Services.All() {
		if service.Balancer != nil {
			c.twins.addBacklog(s.infraID, table.Key{Name: service.Twin})
		}
		// One that wants a twin is queued by its verdict, so a start writes to tenants no faster than
		// the infra cluster makes twins.
		if concernsUs(service) && !service.WantsTwin(s.policy.Services.TenantClass) {
			c.services.addBacklog(s.infraID, service.Key)
		}
	}
	for _, twin := range c.Infra.Twins(s.infraID) {
		origin, _ := names.OriginOf(twin)
		c.services.addBacklog(s.infraID, origin.Service)
	}
	for _, node := range conn.Nodes.All() {
		c.nodes.addBacklog(s.infraID, table.Key{Name: node.Name})
	}
	return nil
}

func concernsUs(service *model.Service) bool {
	return service.Balancer != nil || service.HasFinalizer || len(service.Conditions) > 0
}

func (c *Controllers) register(ctx context.Context, s *session) {
	// Any one of the tenant's VM labels will do, since its VMs have them all.
	key := slices.Min(slices.Collect(maps.Keys(s.policy.VMs.Labels)))
	label := vmLabel{s.infraID.Namespace, key, s.policy.VMs.Labels[key]}
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() != nil { // it must not displace its successor
		return
	}
	c.sessions[s.infraID], c.byVMLabel[label] = s, append(c.byVMLabel[label], s)
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.sessions[s.infraID] == s {
			delete(c.sessions, s.infraID)
		}
		if c.byVMLabel[label] = slices.DeleteFunc(c.byVMLabel[label], func(other *session) bool { return other == s }); len(c.byVMLabel[label]) == 0 {
			delete(c.byVMLabel, label)
		}
	})
}

func (c *Controllers) sessionOf(infraID tenant.ID) *session {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.sessions[infraID]
}

// sessionsFor returns the sessions that may own a VM with these labels.
func (c *Controllers) sessionsFor(namespace string, labels map[string]string) (found []*session) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for key, value := range labels {
		found = append(found, c.byVMLabel[vmLabel{namespace, key, value}]...)
	}
	return found
}

// setVerdict reports whether the verdict is new.
func (s *session) setVerdict(service *model.Service, v desired.Verdict) bool {
	if before, known := s.verdicts.get(service.Key); known && before.service == service.UID && reflect.DeepEqual(before.Verdict, v) {
		return false
	}
	s.verdicts.set(service.Key, verdict{Verdict: v, service: service.UID, reached: time.Now()})
	s.pruneVerdict(service.Key) // the Service may have gone meanwhile
	return true
}

func (s *session) pruneVerdict(key table.Key) {
	if service := s.conn.Services.Get(key); service == nil || !service.WantsTwin(s.policy.Services.TenantClass) {
		s.verdicts.forget(key)
	}
}

// notes is a small map for concurrent use. Its zero value is empty and takes no memory.
type notes[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]V
}

func (n *notes[K, V]) get(key K) (value V, found bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	value, found = n.entries[key]
	return value, found
}

func (n *notes[K, V]) set(key K, value V) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.entries == nil {
		n.entries = map[K]V{}
	}
	n.entries[key] = value
}

func (n *notes[K, V]) forget(key K) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.entries, key)
}

// each holds the lock while it calls visit.
func (n *notes[K, V]) each(visit func(K, V)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for key, value := range n.entries {
		visit(key, value)
	}
}
