package fleet

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/tenantspec"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/queue"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Tenant is all that this replica knows of one tenant, for as long as it holds the tenant's shard.
// Losing it costs only time: a grace starts over, and verdicts are reached again.
type Tenant struct {
	// ID and InfraID are those of every Spec of the tenant.
	ID, InfraID tenant.ID

	// Twins has the outcome of each twin's last reconcile, by the twin's name.
	Twins Notes[string, TwinOutcome]
	// Verdicts has what each tenant Service is to be told.
	Verdicts Notes[store.Key, Verdict]
	// Told has, for each Service that gets Events but no condition, when the verdict was reached that it was told.
	Told Notes[store.Key, time.Time]
	// Orphans has, by name, the twins that no Service wants, with the ConnectedFor at which that began.
	Orphans Notes[string, time.Duration]
	Quota   Quota
	Nodes   Notes[string, NodeNote]
	// AwaitsVMs says that a twin's plan waits for a VM with the policy's labels.
	AwaitsVMs atomic.Bool
	// NodesAwaitVMs says that a Node is only spared because the tenant has no VM here.
	NodesAwaitVMs atomic.Bool
	// HadVMs says that the tenant has been seen with a VM or a twin in this infra cluster.
	HadVMs atomic.Bool
	// Departure is nil unless the tenant has departed and left twins with this installation's mark.
	Departure atomic.Pointer[Departure]

	fleet *Fleet
	name  multicluster.ClusterName
	shard *shard.Ownership
	ctx   context.Context
	stop  context.CancelFunc
	// control is nil for a departed tenant.
	control provider.Control
	spec    atomic.Pointer[tenantspec.Spec]
	row     atomic.Pointer[status.Tenant]
	stance  atomic.Int32

	budget   queue.Budget
	contests contests
	history  history
	// throttled is when the tenant last had to wait for its budget.
	throttled atomic.Pointer[time.Time]

	mu sync.Mutex
	// engagement is nil while the tenant is not engaged, and connected sums up the earlier ones.
	engagement *engagement
	connected  time.Duration
}

// TwinOutcome is what the twin controller decided for a Service, and how writing it went.
type TwinOutcome struct {
	Service types.UID
	// Plan has no Twin.
	Plan    twinplan.Plan
	Failure desired.Cause
}

// Verdict is a servicestatus.Status about the Service with this UID.
type Verdict struct {
	servicestatus.Status
	Service types.UID
	Reached time.Time
	// Foreign says that the Service is another's to serve. It gets an Event, and no finalizer or status.
	Foreign bool
}

// NodeNote is what the node controller last did for a Node.
type NodeNote struct {
	// Answered are the VM's addresses as last written, and Told the reason of the last Event.
	Answered []netip.Addr
	Told     names.Reason
}

// Departure is how far the offboarding of a tenant has come.
type Departure struct {
	// Empty is since when the tenant has had no VM, or zero.
	Empty time.Time
	Why   desired.Cause
}

type engagement struct {
	ctx   context.Context
	conn  *remote.Connection
	since time.Time
}

func newTenant(ctx context.Context, f *Fleet, spec *tenantspec.Spec, control provider.Control) *Tenant {
	t := &Tenant{
		ID: spec.ID, InfraID: spec.InfraID, fleet: f, control: control,
		name: multicluster.ClusterName(spec.InfraID.String()), shard: f.Gate.Of(spec.InfraID.Namespace),
	}
	if t.ctx, t.stop = context.WithCancel(ctx); t.shard == nil {
		t.stop() // the shard has just been lost
	}
	t.spec.Store(spec)
	t.row.Store(&status.Tenant{ID: t.ID.String(), State: status.Connecting, Since: time.Now()})
	return t
}

// Spec returns what the operator says of the tenant now.
func (t *Tenant) Spec() *tenantspec.Spec { return t.spec.Load() }

// Departed reports whether the tenant has twins, but no Cluster or Secret.
func (t *Tenant) Departed() bool { return t.control == nil }

// Connect implements provider.Connector.
func (t *Tenant) Connect(ctx context.Context, config *rest.Config) (provider.Connection, error) {
	options := remote.Options{WatchLease: t.fleet.Twins || t.fleet.Nodes, TrimAnnotations: true}
	conn, err := remote.Connect(ctx, config, t.ID, t.Spec().Policy, options)
	if err != nil {
		return nil, err
	}
	t.history.follow(conn)
	conn.Leases.Subscribe(conn.Context(), func(_, _ *remote.Lease) { t.control.Wake() })
	return conn, nil
}

// Conn returns the tenant's connection. It is nil while the tenant is down or standing by.
func (t *Tenant) Conn() *remote.Connection {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.engagement; e != nil && e.ctx.Err() == nil {
		return e.conn
	}
	return nil
}

// ConnectedFor is a clock that runs only while the tenant is engaged.
func (t *Tenant) ConnectedFor() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.engagement == nil {
		return t.connected
	}
	return t.connected + time.Since(t.engagement.since)
}

func (t *Tenant) engage(ctx context.Context, conn *remote.Connection) {
	// These are about objects that may have gone while nothing was watching.
	t.Twins.clear()
	t.Verdicts.clear()
	t.Told.clear()
	t.Nodes.clear()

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
		t.connected, t.engagement = t.connected+time.Since(t.engagement.since), nil
	}
}

// InfraSnapshot returns what is known of the tenant without its connection.
func (t *Tenant) InfraSnapshot() listers.Listers { return t.snapshot(nil) }

func (t *Tenant) snapshot(known *remote.Cache) listers.Listers {
	snapshot := listers.New(t.fleet.Installation, t.Spec(), t.fleet.Infra, known)
	snapshot.NeighbourOwns = t.neighbourOwns
	return snapshot
}

func (t *Tenant) neighbourOwns(vmLabels map[string]string) bool {
	return slices.ContainsFunc(t.fleet.Owners(t.InfraID.Namespace, vmLabels), func(other *Tenant) bool {
		return other != t && labels.SelectorFromValidatedSet(other.Spec().Policy.VMs.Labels).Matches(labels.Set(vmLabels))
	})
}
