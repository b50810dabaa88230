package fleet

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/cache/syncmap"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/health"
	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/queue"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
	"github.com/kvfleet/kvfleet/internal/writer"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Tenant is all that this replica knows of one tenant, for as long as it holds the tenant's shard. Losing it
// costs only time: a grace starts over, and statuses are computed again.
type Tenant struct {
	// ID and InfraID are those of every spec of the tenant.
	ID, InfraID tenant.ID

	// TwinFailures and SliceFailures say why a twin, or its slices, could not be written.
	TwinFailures, SliceFailures WriteFailures
	// Services has the status that was last computed for each Service. Only the tenant's status reads it.
	Services syncmap.Map[store.Key, ServiceStatus]
	// Departure is nil unless the tenant has departed and left twins with this installation's mark.
	Departure atomic.Pointer[Departure]
	Contests  writer.Contests
	// Health asks the guests that the twins' slices name.
	Health *health.Checker

	fleet    *Fleet
	shard    *shard.Ownership
	machines desired.Machines
	ctx      context.Context
	stop     context.CancelFunc
	// control is nil for a departed tenant.
	control provider.Control
	spec    atomic.Pointer[tenantspec.Spec]
	// state has the fields of the tenant's status that Admit sets.
	state atomic.Pointer[status.Tenant]
	// kccm holds a kccmState.
	kccm     atomic.Int32
	restores restoreDetector
	hadVMs   atomic.Bool

	budget queue.Budget
	// throttled is when the tenant last had to wait for a budget.
	throttled atomic.Pointer[time.Time]

	mu sync.Mutex
	// engagement is nil while the tenant is not engaged, and engagedBefore sums up the earlier ones.
	engagement    *engagement
	engagedBefore time.Duration
	// controllerStates is for StateOf.
	controllerStates []any
}

// ServiceStatus is the status of one tenant Service.
type ServiceStatus struct {
	servicestatus.Status
	UID types.UID
	// Since is when this replica first computed the reason that Status.Ready has.
	Since time.Time
}

// Departure is how far the offboarding of a tenant has come.
type Departure struct {
	// WithoutVMsSince is zero while the tenant has VMs.
	WithoutVMsSince time.Time
	// Why says why its twins are still there.
	Why desired.Cause
}

func newTenant(ctx context.Context, f *Fleet, spec *tenantspec.Spec, control provider.Control) *Tenant {
	t := &Tenant{ID: spec.ID, InfraID: spec.InfraID, fleet: f, control: control}
	t.machines = f.Machines.Of(spec.ID)
	t.shard = f.Gate.Of(spec.InfraID.Namespace)
	t.ctx, t.stop = context.WithCancel(ctx)
	if t.shard == nil {
		t.stop() // the shard has just been lost
	}
	cacheBytes := func() int64 { return t.Spec().Policy.Limits.CacheBytes }
	t.Health = health.NewChecker(logr.NewContext(t.ctx, t.Logger()), cacheBytes, func(twin string) {
		for _, changed := range f.onHealth {
			changed(t, twin)
		}
	})
	t.spec.Store(spec)
	t.state.Store(&status.Tenant{ID: t.ID.String(), State: status.Connecting, Since: time.Now()})
	return t
}

// Fleet returns the Fleet that the tenant is in.
func (t *Tenant) Fleet() *Fleet { return t.fleet }

// Shard returns the replica's Ownership of the tenant's shard.
func (t *Tenant) Shard() *shard.Ownership { return t.shard }

// Context ends when the tenant leaves the Fleet.
func (t *Tenant) Context() context.Context { return t.ctx }

func (t *Tenant) ended() bool { return t.ctx.Err() != nil }

// Namespace returns the infra namespace of the tenant's VMs and twins.
func (t *Tenant) Namespace() string { return t.InfraID.Namespace }

// WriteBudget returns what limits the rate of all controllers' writes for the tenant.
func (t *Tenant) WriteBudget() *queue.Budget { return &t.budget }

// NoteThrottled has the tenant's status say, for a while, that its writes have to wait.
func (t *Tenant) NoteThrottled() { t.throttled.Store(new(time.Now())) }

// Spec returns what the operator says of the tenant now.
func (t *Tenant) Spec() *tenantspec.Spec { return t.spec.Load() }

// Departed reports whether the tenant has twins, but no Cluster or Secret.
func (t *Tenant) Departed() bool { return t.control == nil }

// Logger returns a logger that names the tenant.
func (t *Tenant) Logger() logr.Logger {
	return logr.FromContextOrDiscard(t.ctx).WithValues("tenant", t.ID.String())
}

// Listers reads the infra cluster's caches, and the tenant's if it is engaged.
func (t *Tenant) Listers() listers.Listers { return t.ListersWith(t.Conn()) }

// ListersWith reads the infra cluster's caches, and those of conn unless it is nil.
func (t *Tenant) ListersWith(conn *remote.Connection) listers.Listers {
	var tenantCache *remote.Cache
	if conn != nil {
		tenantCache = &conn.Cache
	}
	l := listers.New(t.fleet.Installation, t.Spec(), t.fleet.Infra, tenantCache)
	l.NeighbourOwns, l.Guests, l.Machines = t.neighbourOwns, t.Health, t.machines
	return l
}

func (t *Tenant) neighbourOwns(vmLabels map[string]string) bool {
	return slices.ContainsFunc(t.fleet.Owners(t.InfraID.Namespace, vmLabels), func(other *Tenant) bool {
		selector := labels.SelectorFromValidatedSet(other.Spec().Policy.VMs.Labels)
		return other != t && selector.Matches(labels.Set(vmLabels))
	})
}

// HasHadVMs reports whether the tenant has a VM or a twin in this infra cluster, or had one at an earlier
// call. A tenant that has had none may be served by the kvfleet of another infra cluster.
func (t *Tenant) HasHadVMs() bool {
	if !t.hadVMs.Load() && !t.ListersWith(nil).NoVMs().Exists() {
		t.hadVMs.Store(true)
	}
	return t.hadVMs.Load()
}

// StateOf returns the tenant's one value of the type S, which starts as the zero value. A controller keeps
// what it must remember of a tenant in an unexported type. No other controller can read that, and it is
// freed with the tenant.
func StateOf[S any](t *Tenant) *S {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, state := range t.controllerStates {
		if state, isS := state.(*S); isS {
			return state
		}
	}
	state := new(S)
	t.controllerStates = append(t.controllerStates, state)
	return state
}
