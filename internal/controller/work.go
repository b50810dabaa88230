package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/events"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/queue"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/internal/writer"
)

// Work is what one reconcile works with.
type Work struct {
	Tenant *fleet.Tenant
	// Listers read the caches, under the tenant's policy as it was when the reconcile began.
	Listers listers.Listers
	// Conn is nil while the tenant is not engaged. ToTenant and TenantEvents must not be used then.
	Conn                      *remote.Connection
	ToInfra, ToTenant         writer.Writer
	InfraEvents, TenantEvents events.Sink
	// Changed is when the oldest change was seen that the reconcile handles. It is zero if there is none.
	Changed time.Time
	// Failures counts the reconciles of this key that have failed in a row.
	Failures int
	// SparesBudget is set by a reconciler whose writes are less urgent than those of served Services. Like
	// writes that fail, they then slow down only this controller, and do not spend the tenant's write budget.
	SparesBudget bool
}

func newWork(t *fleet.Tenant, attempt queue.Attempt) *Work {
	f, conn := t.Fleet(), t.Conn()
	w := &Work{
		Tenant:   t,
		Listers:  t.ListersWith(conn),
		Conn:     conn,
		ToInfra:  writer.Writer{Client: f.Client, Target: kube.Infra, DryRun: f.DryRun},
		Changed:  attempt.Changed,
		Failures: attempt.Failures,
	}
	// The shard's context outlasts the Tenant, which ends with the release of a departed tenant's last twin.
	w.InfraEvents = events.Sink{
		Recorder: f.Events, Tenant: t.ID, Shard: t.Shard(),
		Context: t.Shard().Context(), Client: f.Client, Target: kube.Infra,
	}
	if conn != nil {
		w.ToTenant = writer.Writer{Client: conn.GetClient(), Target: kube.Tenant, DryRun: f.DryRun}
		w.TenantEvents = events.Sink{
			Recorder: f.Events, Tenant: t.ID, Shard: t.Shard(),
			Context: conn.Context(), Client: w.ToTenant.Client, Target: kube.Tenant,
		}
	}
	return w
}

func (w *Work) chargeWrites(laneBudget *queue.Budget) {
	served, refused := w.ToInfra.Made+w.ToTenant.Made, w.ToInfra.Failed+w.ToTenant.Failed
	if w.SparesBudget {
		served, refused = 0, served+refused
	}
	limits := w.Listers.Policy.Limits
	tenantThrottled := w.Tenant.WriteBudget().Charge(served, limits.WritesPerSecond, limits.WriteBurst)
	laneThrottled := laneBudget.Charge(refused, limits.WritesPerSecond, limits.WriteBurst)
	if tenantThrottled || laneThrottled {
		w.Tenant.NoteThrottled()
	}
}

// Write calls send to bring an object to a state. If someone keeps undoing that very write, it returns a
// *writer.Contested instead, and the Controller reconciles the key again when the write may be repeated.
// object is any name that is unique among the tenant's objects.
func (w *Work) Write(object string, state []byte, send func() error) error {
	if w.ToInfra.DryRun { // no write takes effect, so each would look undone
		return send()
	}
	return w.Tenant.Contests.Write(object, state, send)
}

// ReportContest records an Event on an object in the tenant if err says that a write to it is contested.
func (w *Work) ReportContest(about corev1.ObjectReference, err error) {
	if _, contested := errors.AsType[*writer.Contested](err); contested {
		w.TenantEvents.Record(events.Event{
			About: about, Type: corev1.EventTypeWarning, Reason: names.Contested, Key: "contest",
			Message: "another controller keeps undoing what kvfleet writes on this " + about.Kind +
				", so that is repeated only once a minute",
		})
	}
}

// PatchTwin changes a twin from have to want, unless someone has changed it since have was read. The answer
// is decoded into want and put in the cache, so the caller must not change want afterwards.
func (w *Work) PatchTwin(ctx context.Context, have, want *corev1.Service) error {
	difference, err := client.MergeFrom(have).Data(want)
	if err != nil {
		return err
	}
	err = w.Write(want.Name, difference, func() error {
		return w.ToInfra.Patch(ctx, want, client.MergeFromWithOptions(have, client.MergeFromWithOptimisticLock{}))
	})
	if err == nil && !w.ToInfra.DryRun {
		w.Listers.Infra.AssumeService(want)
	}
	return err
}

// ReadService reads a Service from the tenant's API server, past the cache. It returns nil only if the API
// server itself says that there is none.
func (w *Work) ReadService(ctx context.Context, key store.Key) (service *model.Service, err error) {
	var live corev1.Service
	switch err := w.Conn.GetAPIReader().Get(ctx, key, &live); {
	case err == nil && client.ObjectKeyFromObject(&live) == key:
		service = model.NewService(&live)
	case err == nil:
		return nil, fmt.Errorf("read the Service %s: the answer is another object", key)
	case !apierrors.IsNotFound(err):
		return nil, fmt.Errorf("read the Service %s: %w", key, err)
	case apierrors.IsUnexpectedServerError(err):
		return nil, fmt.Errorf("read the Service %s: %v", key, err) //nolint:errorlint // a proxy's 404 is no NotFound
	}
	return service, nil
}

// Describe returns the context for a write. In a dry run its logger adds what the write would change, in
// the words of `kvfleet plan`. Otherwise differences is not called.
func (w *Work) Describe(ctx context.Context, differences func() []diff.Difference) context.Context {
	const maxLength = 500 // of one difference, which may be a tenant's annotation
	if !w.ToInfra.DryRun {
		return ctx
	}
	var changes []string
	for _, d := range differences() {
		changes = append(changes, text.Plain(d.Field+": "+d.Transition(), maxLength))
	}
	return logr.NewContext(ctx, logr.FromContextOrDiscard(ctx).WithValues("changes", changes))
}

// MarkStaleAfterWrite marks a store's entry as stale if a write at its version has shown that there is a
// later version: the write has either made one, or has run into a conflict.
func MarkStaleAfterWrite[T any](s *store.Store[T], key store.Key, version string, answer metav1.Object, err error) {
	answered := answer.GetResourceVersion()
	changed := answered != "" && answered != version
	if changed || apierrors.IsConflict(err) {
		s.MarkStale(key, version)
	}
}

// PatchService sends a strategic merge patch for a tenant Service, by ToTenant.Patch or ToTenant.PatchStatus.
// The patch must have the entry's version as its precondition.
func (w *Work) PatchService(
	ctx context.Context, send func(context.Context, client.Object, client.Patch) error,
	entry store.Entry[model.Service], patch []byte,
) error {
	key := entry.Value.Key
	answer := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	err := send(ctx, answer, client.RawPatch(types.StrategicMergePatchType, patch))
	MarkStaleAfterWrite(w.Conn.Services, key, entry.Version, answer, err)
	return err
}

// ServiceReference returns the object of an Event on a tenant Service.
func ServiceReference(service *model.Service) corev1.ObjectReference {
	return corev1.ObjectReference{
		APIVersion: "v1", Kind: "Service", Namespace: service.Key.Namespace, Name: service.Key.Name, UID: service.UID,
	}
}
