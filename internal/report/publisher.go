package report

import (
	"context"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/events"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/pacer"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/shard"
)

const (
	// period is how often tenants are compared with their reports. It bounds the writes that a flapping
	// tenant causes, and a state that lasts less long usually causes none.
	period = 2 * time.Second
	// settleTime is how long after a shard is taken its tenants are first compared, so that all are known.
	settleTime = time.Second
	// maxBackoff is the longest wait before a write that failed is tried again.
	maxBackoff = 20 * time.Second
	// listTimeout is how long Events wait for the reports, which say what was already sent.
	listTimeout = 10 * time.Second
)

// Options are what a Publisher works with.
type Options struct {
	Layout  leases.Layout
	Replica string
	// Namespaces is empty for all.
	Namespaces     []string
	LeaseNamespace string
	// Infra takes the reports, and Management the Events.
	Infra      client.WithWatch
	Management client.Client
	Events     *events.Recorder
	// Tenants returns the status of a shard's tenants.
	Tenants func(*shard.Ownership) []status.Tenant
	// SlicesBusy reports whether slices are being written. It may be nil.
	SlicesBusy func() bool
}

// Publisher keeps the reports of the replica's shards current, and sends the Events about their tenants.
type Publisher struct {
	options Options
	cache   *store.Store[cachedReport]
	watches reflector.Group
	writes  *pacer.Pacer
	backoff workqueue.TypedRateLimiter[types.NamespacedName]

	// mu guards shards and all that is in it.
	mu     sync.Mutex
	shards []*shardState
}

// NewPublisher returns a Publisher that has no shard yet.
func NewPublisher(options Options) *Publisher {
	p := &Publisher{
		options: options,
		cache:   store.New[cachedReport](),
		writes:  pacer.New(pacer.Options{PerSecond: 100, AtOnce: 2, Busy: options.SlicesBusy}),
		backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[types.NamespacedName](time.Second, maxBackoff),
	}
	resource := reflector.Resource{
		Name:     "tenantreports",
		Client:   options.Infra,
		Lists:    []client.ObjectList{kube.UnstructuredList(kube.TenantReportKind)},
		Optional: apierrors.IsNotFound,
	}
	transform := func(object *unstructured.Unstructured) *cachedReport {
		return newCachedReport(Decode(object), options.Layout)
	}
	p.watches = reflector.NewGroup(resource, options.Namespaces, p.cache, transform)
	return p
}

// AddShard has the Publisher look after a shard until the replica no longer owns it. It does not block.
func (p *Publisher) AddShard(owned *shard.Ownership) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shards = append(p.shards, &shardState{
		owned:   owned,
		taken:   time.Now(),
		reports: map[types.NamespacedName]*reportState{},
		writing: map[string]bool{},
	})
	go p.deleteReportLeases(owned)
}

// Start runs the Publisher until ctx ends.
func (p *Publisher) Start(ctx context.Context) error {
	go wait.UntilWithContext(ctx, p.publish, period)
	return p.watches.Start(ctx)
}

// publish compares every tenant with its report, and starts the writes that are due.
func (p *Publisher) publish(ctx context.Context) {
	listed := p.watches.Check(time.Time{}) == nil
	cached := map[int][]*cachedReport{}
	for _, report := range p.cache.All() {
		cached[report.shard] = append(cached[report.shard], report)
	}
	installed := sync.OnceValue(func() bool { return p.crdInstalled(ctx) })

	for _, s := range p.ownedShards() {
		age := time.Since(s.taken)
		if age < settleTime {
			continue
		}
		if !listed && age < listTimeout {
			continue
		}
		due := p.compareShard(s, p.options.Tenants(s.owned), cached[s.owned.Index])
		if len(due) > 0 && listed && installed() {
			p.startWriting(s, due)
		}
	}
}

// ownedShards forgets the shards that the replica has lost, and returns the others.
func (p *Publisher) ownedShards() []*shardState {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shards = slices.DeleteFunc(p.shards, func(s *shardState) bool { return s.owned.Context().Err() != nil })
	return slices.Clone(p.shards)
}

// compareShard queues the Events that are new, and returns the reports that are due, by namespace.
func (p *Publisher) compareShard(
	s *shardState, tenants []status.Tenant, cached []*cachedReport,
) map[string][]types.NamespacedName {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, instance := time.Now(), p.options.Layout.Instance
	reports := make(map[types.NamespacedName]*reportState, len(tenants))
	stateOf := func(key types.NamespacedName) *reportState {
		if s.reports[key] != nil {
			return s.reports[key]
		}
		r := newReportState(p.cache.Get(key), instance)
		r.inherited = !s.compared
		return r
	}

	for _, t := range tenants {
		key := Key(t.InfraID)
		r := stateOf(key)
		content, news := r.observe(t, p.options.Replica)
		for tenantID, e := range news {
			p.record(s.owned, tenantID, e)
		}
		r.compare(t, content, p.cache.Get(key), instance, now)
		if served := p.options.Namespaces; len(served) > 0 && !slices.Contains(served, key.Namespace) {
			r.forbid("--namespaces leaves out " + key.Namespace)
		}
		reports[key] = r
	}
	for _, report := range cached {
		if report.instance == instance && reports[report.key] == nil {
			reports[report.key] = stateOf(report.key)
			reports[report.key].markGone(now)
		}
	}
	for key := range s.reports {
		if reports[key] == nil {
			p.backoff.Forget(key)
		}
	}
	s.reports, s.compared = reports, true

	due := map[string][]types.NamespacedName{}
	for key, r := range reports {
		if r.due(now) && !s.writing[key.Namespace] {
			due[key.Namespace] = append(due[key.Namespace], key)
		}
	}
	return due
}

// crdInstalled saves a write for each tenant that could only fail. In doubt it reports true.
func (p *Publisher) crdInstalled(ctx context.Context) bool {
	if p.cache.Len() > 0 {
		return true
	}
	namespace := metav1.NamespaceAll
	if len(p.options.Namespaces) > 0 {
		namespace = p.options.Namespaces[0]
	}
	ctx, cancel := context.WithTimeout(ctx, period)
	defer cancel()
	list := kube.MetadataList(kube.TenantReportKind)
	return !apierrors.IsNotFound(p.options.Infra.List(ctx, list, client.InNamespace(namespace), client.Limit(1)))
}
