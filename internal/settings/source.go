// Package settings keeps the settings in force while kvfleet runs. It follows the config file and the
// TenantPolicies, holds on to the last good form of each, and publishes the result for the commands.
//
// Every replica works the settings out for itself. Only the one that holds the first shard writes.
package settings

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	// period is how often the files are read. Polling sees every way of replacing a file, a kubelet's
	// swap of symbolic links included.
	period         = 500 * time.Millisecond
	requestTimeout = 30 * time.Second
)

// Options describe the replica that a Source serves.
type Options struct {
	Sources policy.Sources
	// Loaded is what Sources held at the start.
	Loaded *policy.Settings
	Flags  Flags
	// Client reaches the infra cluster.
	Client                            client.WithWatch
	Instance, LeaseNamespace, Replica string
}

// Source answers with the settings in force.
type Source struct {
	Options
	// Reflectors watch the TenantPolicies. Run starts them.
	Reflectors reflector.Group

	objects *store.Store[object]
	// hadObjects is set if TenantPolicies were last known to be in force.
	hadObjects atomic.Bool
	// state is nil, and ready open, until the policies have been read.
	state     atomic.Pointer[state]
	ready     chan struct{}
	unready   atomic.Pointer[error]
	fallbacks fallbacks

	// The rest belongs to Run.
	files      *files
	namespaces namespaceGuard
}

// state never changes once it is stored.
type state struct {
	settings *policy.Settings
	verdicts []verdict
	// failed holds the tenants to which settings give no valid policy.
	failed   map[tenant.ID]error
	problems []Problem
}

// New returns a Source that has no answers until Run has read the TenantPolicies.
func New(o Options) *Source {
	s := &Source{
		Options: o, objects: store.New[object](), ready: make(chan struct{}), files: newFiles(o.Sources, o.Loaded),
		fallbacks:  fallbacks{tenants: map[tenant.ID]fallback{}},
		namespaces: namespaceGuard{client: o.Client, instance: o.Instance, watched: o.Flags.Namespaces},
	}
	s.unready.Store(new(errors.New("the TenantPolicies have not been read yet")))
	s.Reflectors = watchObjects(o.Client, o.LeaseNamespace, s.objects, func(err error) bool {
		// RBAC answers before the CRD is looked for, so Forbidden is also what older Roles get.
		return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) && !s.hadObjects.Load()
	})
	return s
}

// Ready returns nil once the policies have been read, and until then the reason.
func (s *Source) Ready() error {
	if s.state.Load() == nil {
		return *s.unready.Load()
	}
	return nil
}

// Synced waits until the policies have been read, and were listed after since, which may be zero.
func (s *Source) Synced(ctx context.Context, since time.Time) error {
	select {
	case <-s.ready:
		return s.Reflectors.Wait(ctx, since)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Policy returns a tenant's policy. It fails until the Source is Ready.
func (s *Source) Policy(id tenant.ID) (*policy.Policy, error) {
	if err := s.Ready(); err != nil {
		return nil, err
	}
	return s.fallbacks.policy(s.state.Load().settings, id)
}

// DiscoveredTenant answers by the settings of the start, since a change of discovery needs a restart.
func (s *Source) DiscoveredTenant(secretNamespace, secretName string) (name string, ok bool) {
	return s.Loaded.DiscoveredTenant(secretNamespace, secretName)
}

// Run follows the settings until ctx ends, and calls changed after the first reading and each change.
// changed must ask for the policy of every tenant again.
func (s *Source) Run(ctx context.Context, changed func()) {
	var watching sync.WaitGroup
	defer watching.Wait()
	startReflectors := sync.OnceFunc(func() { watching.Go(func() { _ = s.Reflectors.Start(ctx) }) })
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		err := s.start(ctx, startReflectors)
		if err == nil {
			break
		}
		if last := s.unready.Swap(&err); !errors.Is(err, reflector.ErrNotSynced) && (*last).Error() != err.Error() && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Serving no tenant until the policies are read")
		}
		if kube.Sleep(ctx, pause) != nil {
			return
		}
	}
	changed()
	close(s.ready)

	var edited atomic.Bool
	edited.Store(true)
	s.objects.Subscribe(ctx, func(_, _ *object) { edited.Store(true) })
	for kube.Sleep(ctx, period) == nil {
		before := s.state.Load().settings
		if reread := s.files.poll(time.Now()); !edited.Swap(false) && !reread && !s.namespaces.due() {
			continue
		}
		_ = s.update(ctx, before) // the cause is among the problems, and the guard is due again
		if after := s.state.Load().settings; after != before {
			logr.FromContextOrDiscard(ctx).Info("Changed the settings in force", "tenantPolicies", len(after.Objects))
			changed()
		}
	}
}

// start goes on from the published settings, which are all that is known of the time before.
func (s *Source) start(ctx context.Context, startReflectors func()) error {
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	published, err := Read(limited, s.Client, s.LeaseNamespace, s.Instance)
	switch {
	case errors.Is(err, ErrDamaged):
		s.hadObjects.Store(true) // it may have listed some
	case err != nil && !apierrors.IsForbidden(err): // only --dry-run starts without that right
		return err
	default:
		s.hadObjects.Store(published != nil && published.TenantPolicies > 0)
	}
	startReflectors()
	if err := s.Reflectors.Wait(limited, time.Time{}); apierrors.IsForbidden(err) {
		return fmt.Errorf("TenantPolicies were in force: grant the right to read them, or delete the Lease %s to do without them: %w", LeaseName(s.Instance), err)
	} else if err != nil {
		return err
	}
	if published == nil {
		return s.update(ctx, nil)
	}
	return s.update(ctx, published.Settings)
}

// update puts the file and the objects in force. before is nil if nothing was in force.
func (s *Source) update(ctx context.Context, before *policy.Settings) (err error) {
	last, next := s.state.Load(), &state{settings: new(*s.Loaded)}
	next.settings.File = s.files.good
	next.verdicts = judge(s.objects.All(), before)
	refuseConflicts(*next.settings, next.verdicts, s.fallbacks.known())
	next.settings.Objects = specsInForce(next.verdicts)
	next.settings.KeptVMNamespaces, err = s.namespaces.keep(ctx, before, next.settings)
	switch {
	case err != nil && last == nil:
		return err
	case err != nil:
		next.settings, next.verdicts, next.failed = last.settings, last.verdicts, last.failed
		next.problems = []Problem{{ChangeDelayed, "a change of vms.namespace, and all later ones, must wait: " + err.Error()}}
	case last == nil:
	case reflect.DeepEqual(next.settings, last.settings):
		next.settings, next.failed = last.settings, last.failed
	default:
		next.failed = s.fallbacks.failures(last.settings, next.settings)
	}
	if err == nil {
		next.problems = slices.Concat(refuseFailures(next.failed, next.verdicts), refuseNamespaces(next.settings, next.verdicts))
	}
	next.problems = slices.Concat(s.files.problems(), invalid(next.verdicts), next.problems)
	s.hadObjects.Store(len(next.settings.Objects) > 0)
	s.state.Store(next)
	report(ctx, last, next)
	return err
}
