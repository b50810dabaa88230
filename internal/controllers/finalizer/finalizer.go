// Package finalizer adds the finalizer to each tenant Service that kvfleet serves, and removes it once no
// traffic reaches the Service any more. Its key is the Service's namespace and name.
package finalizer

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

type reconciler struct {
	grace time.Duration
}

func (r reconciler) reconcile(ctx context.Context, w *controller.Work, key store.Key) (time.Duration, error) {
	if w.Conn == nil {
		return 0, nil
	}
	entry := w.Conn.Services.Entry(key)
	if !mayNeedWrite(w.Listers, entry.Value) {
		return 0, nil
	}
	if wait := entry.Behind(); wait > 0 {
		return wait, nil
	}
	if entry.Value.HasFinalizer {
		return r.remove(ctx, w, entry)
	}
	return 0, add(ctx, w, entry)
}

// add leaves out a Service that is someone else's to serve.
func add(ctx context.Context, w *controller.Work, entry store.Entry[model.Service]) error {
	service := entry.Value
	view := w.Listers.View(w.Listers.TwinName(service))
	refusal := twinplan.Compute(view).Refusal
	if refusal.Foreign() || w.Listers.ServedByAnotherInstallation(view.Twin, service) {
		return nil
	}
	w.SparesBudget = refusal.Exists()
	err := patch(ctx, w, entry, true)
	w.ReportContest(controller.ServiceReference(service), err)
	return err
}

// remove leaves a finalizer that is another load balancer's: they all use the same one.
func (r reconciler) remove(
	ctx context.Context, w *controller.Work, entry store.Entry[model.Service],
) (time.Duration, error) {
	service := entry.Value
	if !w.Listers.OwnsFinalizer(service) || !w.Listers.Released(service) {
		return 0, nil
	}
	// The tenant's VMs may be in another infra cluster, whose kvfleet gets the grace to release its twin.
	if !w.Tenant.HasHadVMs() {
		if !service.Deleting {
			return 0, nil
		}
		if wait := r.grace - time.Since(time.Unix(service.DeletedAt, 0)); wait > 0 {
			return wait, nil
		}
	}
	return 0, client.IgnoreNotFound(patch(ctx, w, entry, false))
}

// finalizerPatch is a strategic merge patch that leaves other controllers' finalizers alone.
type finalizerPatch struct {
	Metadata struct {
		ResourceVersion string   `json:"resourceVersion"`
		Add             []string `json:"finalizers,omitempty"`
		Remove          []string `json:"$deleteFromPrimitiveList/finalizers,omitempty"`
	} `json:"metadata"`
}

// patch adds or removes the finalizer, unless the Service has changed since it was read.
func patch(ctx context.Context, w *controller.Work, entry store.Entry[model.Service], wanted bool) error {
	var p finalizerPatch
	p.Metadata.ResourceVersion = entry.Version
	if wanted {
		p.Metadata.Add = []string{names.Finalizer}
	} else {
		p.Metadata.Remove = []string{names.Finalizer}
	}
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	ctx = w.Describe(ctx, func() []diff.Difference { return diff.OfFinalizer(entry.Value.Key.Name, wanted) })
	return w.Write(string(entry.Value.UID)+"/finalizer", fmt.Append(nil, wanted), func() error {
		return w.PatchService(ctx, w.ToTenant.Patch, entry, data)
	})
}
