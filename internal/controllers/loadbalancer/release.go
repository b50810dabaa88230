package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/controllers/address"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
)

// endUnwanted parks or releases the twins labelled for the request's Service, which may be nil, that it
// does not want. It returns how long the next one has yet to wait.
func (r *serviceReconciler) endUnwanted(ctx context.Context, w *engine.Work, service *model.Service) (wait time.Duration, err error) {
	for _, twin := range w.Snapshot.Infra.TwinsOf(w.Tenant.InfraID, w.Key) {
		again := time.Duration(0)
		switch {
		case !w.Snapshot.Keeps(twin) || twin.DeletionTimestamp != nil:
			w.Tenant.Orphans.Forget(twin.Name)
		case w.Snapshot.Redundant(twin):
			err = address.End(ctx, w, twinplan.End(w.Snapshot.Tenant, twin, service, time.Now()))
		case w.Snapshot.Serves(twin, service):
			w.Tenant.Orphans.Forget(twin.Name)
			w.Tenant.Addresses().LiveReads.Forget(twin.UID)
		default:
			again, err = r.endOnProof(ctx, w, twin, service)
		}
		if wait = sooner(wait, again); err != nil {
			return wait, err
		}
	}
	return wait, nil
}

func (r *serviceReconciler) endOnProof(ctx context.Context, w *engine.Work, twin *corev1.Service, service *model.Service) (wait time.Duration, err error) {
	// A Service that is simply not there looks the same as an API server that is being restored.
	if asked := desired.BelongsTo(twin, service) && (service.Deleting || !service.HasNodePorts()); !asked {
		if left := r.graceLeft(w.Tenant, twin); left > 0 {
			wait, err = r.proveGone(ctx, w, twin, service)
			return sooner(wait, left), err
		}
	}
	live, err := readLive(ctx, w)
	if err != nil {
		return 0, err
	}
	if w.Snapshot.Serves(twin, live) {
		return time.Second, nil // the cache is behind
	}
	return 0, address.End(ctx, w, twinplan.End(w.Snapshot.Tenant, twin, cmp.Or(live, service), time.Now()))
}

// graceLeft counts only the time that the tenant has been connected, over any number of connections.
func (r *serviceReconciler) graceLeft(t *engine.Tenant, twin *corev1.Service) time.Duration {
	since, known := t.Orphans.Get(twin.Name)
	if !known {
		since = t.ConnectedFor()
		t.Orphans.Set(twin.Name, since)
	}
	return r.grace - (t.ConnectedFor() - since)
}

// readLive returns the request's Service, or nil if the API server itself says that there is none.
func readLive(ctx context.Context, w *engine.Work) (service *model.Service, err error) {
	var live corev1.Service
	switch err := w.Conn.GetAPIReader().Get(ctx, w.Key, &live); {
	case err == nil && client.ObjectKeyFromObject(&live) == w.Key:
		service = model.NewService(&live)
	case err == nil:
		return nil, errors.New("read the Service before a release: the answer is another object")
	case !apierrors.IsNotFound(err):
		return nil, fmt.Errorf("read the Service before a release: %w", err)
	case apierrors.IsUnexpectedServerError(err):
		return nil, fmt.Errorf("read the Service before a release: %v", err) //nolint:errorlint // a proxy's 404 must not pass for NotFound
	}
	return service, nil
}
