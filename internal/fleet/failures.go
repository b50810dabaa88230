package fleet

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
)

// WriteFailures is a store of failed writes to the infra cluster, by the name of the twin. No watch shows a
// failed write, so the controller that makes the write fills the store. The zero value is empty.
type WriteFailures struct {
	failures store.Store[writeFailure]
}

type writeFailure struct {
	service    store.Key
	serviceUID types.UID
	cause      desired.Cause
}

// Set records how the last write for a Service went. A zero cause or a nil service removes the twin's entry.
func (w *WriteFailures) Set(twin string, service *model.Service, cause desired.Cause) {
	var entry store.Entry[writeFailure]
	if service != nil && cause.Exists() {
		entry.Value = &writeFailure{service: service.Key, serviceUID: service.UID, cause: cause}
	}
	w.failures.Set(store.Key{Name: twin}, entry)
}

// Get returns why the last write for the Service failed, or the zero Cause.
func (w *WriteFailures) Get(twin string, service *model.Service) desired.Cause {
	if failure := w.failures.Get(store.Key{Name: twin}); failure != nil && failure.serviceUID == service.UID {
		return failure.cause
	}
	return desired.Cause{}
}

// Twins returns the names of the twins that have an entry.
func (w *WriteFailures) Twins() (twins []string) {
	for _, key := range w.failures.Keys() {
		twins = append(twins, key.Name)
	}
	return twins
}

// Subscribe calls changed with each Service whose entry changes, until ctx ends.
func (w *WriteFailures) Subscribe(ctx context.Context, changed func(service store.Key)) {
	w.failures.Subscribe(ctx, store.Both(func(failure *writeFailure) { changed(failure.service) }))
}
