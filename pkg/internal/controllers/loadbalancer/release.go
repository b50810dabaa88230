package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/engine"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
)

// releaseUnwanted releases the twins labelled for the request's Service, which may be nil, that it
// does not want. It returns how long the next one has yet to wait.
func (r *serviceReconciler) releaseUnwanted(ctx context.Context, w *engine.Work, service *model.Service) (wait time.Duration, err error) {
	for _, twin := range w.Snapshot.Infra.TwinsOf(w.Tenant.InfraID, w.Key) {
		if !w.Snapshot.Keeps(twin) || twin.DeletionTimestamp != nil || wants(w, service, twin) {
			w.Tenant.Orphans.Forget(twin.Name)
			continue
		}
		// A Service that is simply not there looks the same as an API server that is being restored.
		if asked := service != nil && service.Twin == twin.Name && (service.Deleting || !service.HasNodePorts()); !asked {
			if left := r.graceLeft(w.Tenant, twin); left > 0 {
				wait = sooner(wait, left)
				continue
			}
		}
		live, err := readLive(ctx, w)
		if err != nil {
			return wait, err
		}
		if wants(w, live, twin) {
			wait = time.Second // the cache is behind
		} else if err := Release(ctx, w, twin); err != nil {
			return wait, err
		}
	}
	return wait, nil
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

// wants is false for a Service that has given up its node ports, which may be another Service's by now.
func wants(w *engine.Work, service *model.Service, twin *corev1.Service) bool {
	return service != nil && service.Twin == twin.Name && service.HasNodePorts() && w.Snapshot.WantsTwin(service)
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

// +kubebuilder:rbac:groups="",resources=services,verbs=delete

// Release deletes a twin and then its slices, which the garbage collector would get to only later.
func Release(ctx context.Context, w *engine.Work, twin *corev1.Service) error {
	if err := w.Write(twin.Name, []byte("release"), func() error { return w.ToInfra.DeleteUnchanged(ctx, twin.DeepCopy()) }); err != nil {
		return err
	}
	for _, slice := range w.Snapshot.Infra.SlicesOf(client.ObjectKeyFromObject(twin)) {
		if w.Snapshot.Manages(slice) {
			if err := w.ToInfra.Delete(ctx, slice.DeepCopy()); err != nil {
				return err
			}
		}
	}
	return nil
}
