package parking

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/names"
)

// +kubebuilder:rbac:groups="",resources=services,verbs=delete;patch

// End parks or releases a twin. The write fails if the twin has changed since it was read, so a late one
// cannot touch a twin that another Service has taken over.
func End(ctx context.Context, w *controller.Work, ending twinplan.Ending) error {
	if ending.Parked == nil {
		return release(ctx, w, ending)
	}
	parked := ending.Parked.DeepCopy()
	if err := w.PatchTwin(ctx, ending.Twin, parked); err != nil {
		return err
	}
	if ending.Why != "" {
		Record(w, names.AddressParked, parked, ending.Why)
	}
	return nil
}

// release deletes a twin and then its slices, which the garbage collector would get to only later.
func release(ctx context.Context, w *controller.Work, ending twinplan.Ending) error {
	twin, key := ending.Twin, client.ObjectKeyFromObject(ending.Twin)
	if alreadyDeleted(w, twin) {
		return nil
	}
	deleted := &w.Tenant.Fleet().DeletedTwins
	deleted.Set(twin.UID, struct{}{}) // before the watch can show the deletion
	err := w.Write(twin.Name, []byte("release"), func() error {
		return w.ToInfra.DeleteUnchanged(ctx, twin.DeepCopy())
	})
	if err != nil {
		deleted.Delete(twin.UID)
		return err
	}
	w.Listers.Infra.Services.MarkStale(key, twin.ResourceVersion)
	if ending.Early {
		record(w, corev1.EventTypeWarning, names.AddressReleased, twin, ending.Why)
	} else {
		Record(w, names.AddressReleased, twin, ending.Why)
	}

	for _, slice := range w.Listers.Infra.SlicesOf(key) {
		if !w.Listers.Manages(slice) {
			continue
		}
		if err := w.ToInfra.Delete(ctx, slice.DeepCopy()); err != nil {
			return err
		}
	}
	return nil
}

// alreadyDeleted reports whether release has deleted the twin, and the watch has yet to show that.
func alreadyDeleted(w *controller.Work, twin *corev1.Service) bool {
	entry := w.Listers.Infra.Services.Entry(client.ObjectKeyFromObject(twin))
	return entry.Value == nil || entry.Behind() > 0
}
