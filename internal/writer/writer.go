// Package writer sends writes to an API server, and logs and counts each of them.
package writer

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/metrics"
)

// writeTimeout leaves an admission webhook its 30 s.
const writeTimeout = 35 * time.Second

// Writer logs and counts each write, and in a dry run makes none. It serves one reconcile.
type Writer struct {
	Client client.Client
	Target kube.Target
	DryRun bool
	// Made and Failed count the writes so far.
	Made, Failed int
}

// Create creates obj and replaces it with the answer.
func (w *Writer) Create(ctx context.Context, obj client.Object) error {
	return w.write(ctx, "create", obj, func(ctx context.Context) error { return w.Client.Create(ctx, obj) })
}

// Update replaces the whole of obj, and then obj with the answer.
func (w *Writer) Update(ctx context.Context, obj client.Object) error {
	return w.write(ctx, "update", obj, func(ctx context.Context) error { return w.Client.Update(ctx, obj) })
}

// Patch patches obj and replaces it with the answer.
func (w *Writer) Patch(ctx context.Context, obj client.Object, patch client.Patch) error {
	return w.write(ctx, "patch", obj, func(ctx context.Context) error { return w.Client.Patch(ctx, obj, patch) })
}

// PatchStatus is Patch for the status subresource.
func (w *Writer) PatchStatus(ctx context.Context, obj client.Object, patch client.Patch) error {
	return w.write(ctx, "patchStatus", obj, func(ctx context.Context) error {
		return w.Client.Status().Patch(ctx, obj, patch)
	})
}

// Delete deletes obj and no other object of that name. One that is already gone is no error.
func (w *Writer) Delete(ctx context.Context, obj client.Object) error {
	return w.delete(ctx, obj, client.Preconditions{UID: new(obj.GetUID())})
}

// DeleteUnchanged is Delete, but fails if obj has changed since it was read.
func (w *Writer) DeleteUnchanged(ctx context.Context, obj client.Object) error {
	unchanged := client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())}
	return w.delete(ctx, obj, unchanged)
}

func (w *Writer) delete(ctx context.Context, obj client.Object, only client.Preconditions) error {
	return w.write(ctx, "delete", obj, func(ctx context.Context) error {
		return client.IgnoreNotFound(w.Client.Delete(ctx, obj, only))
	})
}

func (w *Writer) write(ctx context.Context, verb string, obj client.Object, send func(context.Context) error) error {
	resource, name := resourceOf(obj), klog.KObj(obj)
	log := logr.FromContextOrDiscard(ctx)
	if w.DryRun {
		w.Made++
		log.Info("Would write", "target", w.Target, "verb", verb, "resource", resource, "object", name)
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err, result := send(limited), "success"
	switch {
	case kube.Raced(err):
		result = "conflict"
	case err != nil:
		result = "error"
	}
	metrics.Writes.WithLabelValues(string(w.Target), resource, verb, result).Inc()
	if err != nil {
		w.Failed++
		return fmt.Errorf("%s %s %s: %w", verb, resource, name, err)
	}
	w.Made++
	log.Info("Wrote", "target", w.Target, "verb", verb, "resource", resource, "object", name)
	return nil
}

func resourceOf(obj client.Object) string {
	kind := reflect.TypeOf(obj).Elem().Name()
	if partial, isPartial := obj.(*metav1.PartialObjectMetadata); isPartial {
		kind = partial.Kind
	}
	return kube.Resource(kind)
}
