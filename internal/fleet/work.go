package fleet

import (
	"context"
	"time"

	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/writer"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/remote"
)

// persistentAfter is the number of failures in a row, about three seconds' worth, from which a failure
// is no longer taken for a passing one.
const persistentAfter = 7

// Work is one reconcile of one object of a tenant.
type Work struct {
	// Key names the object, in the way of its controller.
	Key    store.Key
	Tenant *Tenant
	// Snapshot reads the caches, under the tenant's policy as it was when the work began.
	Snapshot listers.Listers
	// Conn is nil while the tenant is not engaged. ToTenant must not be used then.
	Conn              *remote.Connection
	ToInfra, ToTenant writer.Writer
	// Changed is when the oldest change was seen that the work is to carry out. It is zero for backlog.
	Changed time.Time
	// Refused is set by a reconciler whose writes are for a Service that gets no traffic. Like writes
	// that fail, they then leave the tenant's budget to the Services that do.
	Refused bool

	failures int
}

// Persistent reports whether the request has failed so often that the tenant should be told.
func (w *Work) Persistent() bool { return w.failures >= persistentAfter }

// Write calls send to bring an object to a state. It returns a *Contested instead if someone keeps
// undoing that very write. object is any name that tells it from the tenant's other objects.
func (w *Work) Write(object string, state []byte, send func() error) error {
	if w.ToInfra.DryRun { // no write takes effect, so each would look undone
		return send()
	}
	return w.Tenant.contests.write(object, state, send)
}

// PatchTwin brings a twin from one state to another, unless it has changed since. want gets the answer.
func (w *Work) PatchTwin(ctx context.Context, have, want *corev1.Service) error {
	difference, err := client.MergeFrom(have).Data(want)
	if err != nil {
		return err
	}
	return w.Write(want.Name, difference, func() error {
		return w.ToInfra.Patch(ctx, want, client.MergeFromWithOptions(have, client.MergeFromWithOptimisticLock{}))
	})
}

// Delete is Write for a deletion. Deleting the same UID again shows only that the cache is behind.
func (w *Work) Delete(object string, uid types.UID, send func() error) error {
	if w.Tenant.contests.remembers(string(uid)) {
		return send()
	}
	return w.Write(object, nil, func() error { return w.Write(string(uid), nil, send) })
}

// NoteOutcome marks a tenant's row if a write at its version has shown that there is a later one.
func NoteOutcome[T any](rows *store.Store[T], key store.Key, version string, answer metav1.Object, err error) {
	if now := answer.GetResourceVersion(); apierrors.IsConflict(err) || now != "" && now != version {
		rows.MarkStale(key, version)
	}
}
