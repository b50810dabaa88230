package address

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/names"
)

// catchUpTime bounds the wait for the cache to show a deletion.
const catchUpTime = 10 * time.Second

// +kubebuilder:rbac:groups="",resources=services,verbs=delete;patch

// End parks or releases a twin. Either holds only for the twin as it was read, so a late write cannot
// touch one that has been taken over since. The watch then wakes the other controllers.
func End(ctx context.Context, w *engine.Work, ending twinplan.Ending) error {
	if ending.Parked == nil {
		return release(ctx, w, ending)
	}
	parked := ending.Parked.DeepCopy()
	if err := w.PatchTwin(ctx, ending.Twin, parked); err != nil {
		return err
	}
	if ending.Why != "" {
		Record(ctx, w, names.AddressParked, parked, ending.Why)
	}
	return nil
}

// release deletes a twin and then its slices, which the garbage collector would get to only later.
func release(ctx context.Context, w *engine.Work, ending twinplan.Ending) error {
	twin, sent := ending.Twin, &w.Tenant.Addresses().Released
	if beingReleased(w.Tenant, twin) {
		return nil
	}
	sent.Set(twin.UID, time.Now()) // before the watch can show the deletion
	if err := w.Write(twin.Name, []byte("release"), func() error { return w.ToInfra.DeleteUnchanged(ctx, twin.DeepCopy()) }); err != nil {
		sent.Forget(twin.UID)
		return err
	}
	defer Record(ctx, w, names.AddressReleased, twin, ending.Why)
	for _, slice := range w.Snapshot.Infra.SlicesOf(client.ObjectKeyFromObject(twin)) {
		if w.Snapshot.Manages(slice) {
			if err := w.ToInfra.Delete(ctx, slice.DeepCopy()); err != nil {
				return err
			}
		}
	}
	return nil
}

func beingReleased(t *engine.Tenant, twin *corev1.Service) bool {
	sent, found := t.Addresses().Released.Get(twin.UID)
	return found && time.Since(sent) < catchUpTime
}
