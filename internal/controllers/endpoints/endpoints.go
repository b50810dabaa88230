// Package endpoints keeps each twin's core Endpoints object in step with the twin's slices. Older releases of
// Calico, Kube-OVN and kube-vip read only that object. Its key is the twin's name.
package endpoints

import (
	"context"
	"encoding/binary"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/model"
)

// OpenShift refuses Endpoints with Pod addresses from a writer that lacks the first of these rights.
// +kubebuilder:rbac:groups="",resources=endpoints/restricted,verbs=create
// +kubebuilder:rbac:groups="",resources=endpoints,verbs=create;update;delete

func reconcile(ctx context.Context, w *controller.Work, twin string) (time.Duration, error) {
	w.SparesBudget = true // the slices must not wait for these writes
	cached := w.Listers.Infra.Endpoints.Entry(store.Key{Namespace: w.Tenant.Namespace(), Name: twin})
	if wait := cached.Behind(); wait > 0 {
		return wait, nil
	}
	view := w.Listers.InfraView(twin)
	view.EndpointsObject = cached.Value
	plan := sliceplan.EndpointsObject(view)
	if plan.Write == nil && !plan.Delete {
		return 0, nil
	}

	object := string(view.Twin.UID) + "/endpoints"
	if plan.Delete {
		return 0, w.Write(object, nil, func() error { return remove(ctx, w, cached) })
	}
	state := binary.BigEndian.AppendUint64(nil, model.NewEndpointsObject(plan.Write).Digest)
	return 0, w.Write(object, state, func() error { return write(ctx, w, cached, plan.Write.DeepCopy()) })
}

func write(
	ctx context.Context, w *controller.Work, cached store.Entry[model.EndpointsObject], want *model.CoreEndpoints,
) (err error) {
	if cached.Value == nil {
		err = w.ToInfra.Create(ctx, want)
	}
	// An object that exists but is not cached has lost its labels, and is replaced whatever its version.
	if cached.Value != nil || apierrors.IsAlreadyExists(err) {
		want.ResourceVersion = cached.Version
		// One empty entry ends the tracking of field managers, which is much of the API server's work.
		want.ManagedFields = []metav1.ManagedFieldsEntry{{}}
		err = w.ToInfra.Update(ctx, want)
	}
	if err == nil && !w.ToInfra.DryRun {
		w.Listers.Infra.AssumeEndpoints(want)
	}
	return err
}

func remove(ctx context.Context, w *controller.Work, cached store.Entry[model.EndpointsObject]) error {
	key := cached.Value.Key
	err := w.ToInfra.DeleteUnchanged(ctx, &model.CoreEndpoints{ObjectMeta: metav1.ObjectMeta{
		Namespace: key.Namespace, Name: key.Name, UID: cached.Value.UID, ResourceVersion: cached.Version,
	}})
	if err == nil && !w.ToInfra.DryRun {
		w.Listers.Infra.Endpoints.MarkStale(key, cached.Version)
	}
	return err
}
