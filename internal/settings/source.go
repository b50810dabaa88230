// Package settings keeps the operator's settings in force while kvfleet runs. It follows the config file and
// the TenantPolicies, keeps the last good version of each, and publishes the result on a Lease. The commands
// read that Lease, and so does a replica that starts while a file is bad.
//
// Every replica works out the settings for itself. Only the one that holds the first shard writes.
package settings

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	// pollInterval is how often the files are read. Polling sees every way of replacing a file, including
	// the kubelet's swap of symbolic links.
	pollInterval   = 500 * time.Millisecond
	requestTimeout = 30 * time.Second
)

// Options describe the replica that a Source serves.
type Options struct {
	Sources policy.Sources
	// Loaded is the settings that the replica starts with.
	Loaded *policy.Settings
	Flags  Flags
	// Client reaches the infra cluster.
	Client                            client.WithWatch
	Instance, LeaseNamespace, Replica string
	// Tenants lists the tenants of all shards. It returns false while that list is not current.
	// If it is nil, TenantPolicies get no condition Matched.
	Tenants func() (ids []tenant.ID, known bool)
}

// Source gives the settings that are in force.
type Source struct {
	Options

	tenantPolicies *store.Store[tenantPolicy]
	reflectors     reflector.Group
	lastValid      lastValid

	// state is nil until the TenantPolicies have been read. Until then notReady says why, and ready is open.
	state    atomic.Pointer[state]
	notReady atomic.Pointer[error]
	ready    chan struct{}

	// Only Run uses these.
	files      *files
	namespaces namespaceGuard
}

// state is the result of one update. It never changes once it is stored.
type state struct {
	settings        *policy.Settings
	reviews         []*review
	invalidPolicies []invalidPolicy
	problems        []Problem
}

// New returns a Source that gives no policy until Run has read the TenantPolicies.
func New(o Options) *Source {
	s := &Source{
		Options:        o,
		tenantPolicies: store.New[tenantPolicy](),
		lastValid:      lastValid{tenants: map[tenant.ID]tenantSettings{}},
		ready:          make(chan struct{}),
		files:          newFiles(o.Sources, o.Loaded),
		namespaces:     namespaceGuard{client: o.Client, instance: o.Instance, namespaces: o.Flags.Namespaces},
	}
	s.notReady.Store(new(errors.New("the TenantPolicies have not been read yet")))
	s.reflectors = watchTenantPolicies(o.Client, o.LeaseNamespace, s.tenantPolicies)
	return s
}

// Ready returns nil once the TenantPolicies have been read, and until then the reason.
func (s *Source) Ready() error {
	if s.state.Load() == nil {
		return *s.notReady.Load()
	}
	return nil
}

// Synced waits until the Source is ready and has listed the TenantPolicies after since, which may be zero.
func (s *Source) Synced(ctx context.Context, since time.Time) error {
	select {
	case <-s.ready:
		return s.reflectors.Wait(ctx, since)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Policy returns a tenant's policy. It fails until the Source is ready.
func (s *Source) Policy(id tenant.ID) (*policy.Policy, error) {
	if err := s.Ready(); err != nil {
		return nil, err
	}
	return s.lastValid.policy(s.state.Load().settings, id)
}

// DiscoveredTenant uses the settings that the replica started with, since changing discovery needs a restart.
func (s *Source) DiscoveredTenant(secretNamespace, secretName string) (name string, ok bool) {
	return s.Loaded.DiscoveredTenant(secretNamespace, secretName)
}

// Run follows the settings until ctx ends. It calls changed after the first reading and after each change.
// That function must request the policy of every tenant again.
func (s *Source) Run(ctx context.Context, changed func()) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { _ = s.reflectors.Start(ctx) })
	if s.readUntilReady(ctx) != nil {
		return
	}
	changed()
	close(s.ready)

	var policiesChanged atomic.Bool
	policiesChanged.Store(true) // one may have changed since the first reading
	s.tenantPolicies.Subscribe(ctx, func(_, _ *tenantPolicy) { policiesChanged.Store(true) })
	for kube.Sleep(ctx, pollInterval) == nil {
		filesChanged := s.files.poll(time.Now())
		if !policiesChanged.Swap(false) && !filesChanged && !s.namespaces.listIsDue() {
			continue
		}
		before := s.state.Load().settings
		_ = s.update(ctx, before) // a failure shows as the problem ChangeDelayed, and is retried
		if after := s.state.Load().settings; after != before {
			logr.FromContextOrDiscard(ctx).Info("Changed the settings in force", "tenantPolicies", len(after.Objects))
			changed()
		}
	}
}

// readUntilReady retries the first reading, and logs each new error. It fails only when ctx ends.
func (s *Source) readUntilReady(ctx context.Context) error {
	backoff := wait.Backoff{Duration: 20 * time.Millisecond, Factor: 2, Steps: 10, Cap: 2 * time.Second}
	for {
		err := s.readFirst(ctx)
		if err == nil {
			return nil
		}
		previous := *s.notReady.Swap(&err)
		if previous.Error() != err.Error() && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Serving no tenant until the policies are read")
		}
		if err := kube.Sleep(ctx, backoff.Step()); err != nil {
			return err
		}
	}
}

// readFirst makes the first update. The published settings tell it what was in force before this replica started.
func (s *Source) readFirst(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	published, err := Read(limited, s.Client, s.LeaseNamespace, s.Instance)
	// A damaged Lease is written again. Only --dry-run gets this far without the right to read Leases.
	canDoWithout := errors.Is(err, ErrDamaged) || apierrors.IsForbidden(err)
	if err != nil && !canDoWithout {
		return err
	}
	if err := s.reflectors.Wait(limited, time.Time{}); err != nil {
		return err
	}
	if published == nil {
		return s.update(ctx, nil)
	}
	return s.update(ctx, published.Settings)
}

// update puts the last good config file and the TenantPolicies in force. before is nil if no earlier
// settings are known.
func (s *Source) update(ctx context.Context, before *policy.Settings) error {
	last := s.state.Load()
	next, err := s.nextState(ctx, before, last)
	if err != nil {
		if last == nil {
			return err
		}
		message := "a change of vms.namespace, and all later ones, must wait: " + err.Error()
		next = new(*last)
		next.problems = []Problem{{ChangeDelayed, message}}
	}
	next.problems = slices.Concat(s.files.problems(), invalidSpecProblems(next.reviews), next.problems)
	s.state.Store(next)
	reportProblems(ctx, last, next)
	return err
}

// nextState fails only if the twins must be listed and cannot be. last is nil for the first update.
func (s *Source) nextState(ctx context.Context, before *policy.Settings, last *state) (*state, error) {
	settings := new(*s.Loaded)
	settings.File = s.files.lastGood
	reviews := reviewEach(s.tenantPolicies.All(), before)
	refuseConflicts(*settings, reviews, s.lastValid.tenantIDs())
	settings.Objects = specsInForce(reviews)
	kept, err := s.namespaces.keptNamespaces(ctx, before, settings)
	if err != nil {
		return nil, err
	}
	settings.KeptVMNamespaces = kept

	next := &state{settings: settings, reviews: reviews}
	switch {
	case last == nil: // no tenant has had a policy yet
	case reflect.DeepEqual(settings, last.settings):
		// Keep the same pointer, by which the readers of the state see that nothing has changed.
		next.settings, next.invalidPolicies = last.settings, last.invalidPolicies
	default:
		s.lastValid.forgetDeparted(last.settings)
		next.invalidPolicies = s.lastValid.invalidUnder(settings)
	}
	next.problems = slices.Concat(
		reportInvalidPolicies(next.invalidPolicies, reviews),
		reportKeptNamespaces(next.settings, reviews),
	)
	return next, nil
}
