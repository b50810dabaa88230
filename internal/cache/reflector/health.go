package reflector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/metrics"
)

// tolerance is how long a feed may fail before that is shown, so that a reconnection is not.
const tolerance = 5 * time.Second

// Health says whether the tables of one resource can be trusted.
type Health struct {
	Resource string
	// Stale is why they cannot, or nil.
	Stale error
	// Restored is when the resource's versions last went back, if they ever have.
	Restored time.Time
}

// Health has an entry for each resource, over all of its namespaces, sorted by name.
func (feeds Group) Health() (all []Health) {
	for _, f := range feeds {
		i := slices.IndexFunc(all, func(h Health) bool { return h.Resource == f.Name })
		if i < 0 {
			i, all = len(all), append(all, Health{Resource: f.Name})
		}
		f.mu.Lock()
		all[i].Stale = cmp.Or(all[i].Stale, f.lastingFailure())
		if f.restored.After(all[i].Restored) {
			all[i].Restored = f.restored
		}
		f.mu.Unlock()
		if all[i].Stale == nil && f.dog.Silent() {
			all[i].Stale = fmt.Errorf("watch %s: it has gone silent", f.Name)
		}
	}
	slices.SortFunc(all, func(a, b Health) int { return cmp.Compare(a.Resource, b.Resource) })
	return all
}

// Ready returns nil if every table has been listed, and every resource that kvfleet needs can be read.
func (feeds Group) Ready() error {
	var failures []error
	for _, f := range feeds {
		f.mu.Lock()
		if !f.absent {
			failures = append(failures, f.lastingFailure())
		}
		f.mu.Unlock()
	}
	return cmp.Or(errors.Join(failures...), feeds.Check(time.Time{}))
}

func (f *feed) lastingFailure() error {
	if time.Since(f.failing) < tolerance {
		return nil
	}
	return f.failure
}

// filled records a complete list. A failure stays until the watch works too.
func (f *feed) filled(ctx context.Context, wentBack bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.asOf, f.listed = f.started, true
	if wentBack {
		f.restored = time.Now()
		logr.FromContextOrDiscard(ctx).Info("Read a resource again whose versions went back, as after a restore from a backup")
		metrics.Restores.WithLabelValues(string(kube.Infra)).Inc()
	}
}

func (f *feed) watching(ctx context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failure != nil {
		logr.FromContextOrDiscard(ctx).Info("Watching a resource again")
	}
	f.failure, f.absent = nil, false
}

func (f *feed) failed(ctx context.Context, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failure == nil {
		f.failing = time.Now()
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot watch a resource")
	}
	f.failure, f.absent = err, false
}

// doWithout counts the table as listed. Rows that were read before a right was taken away stay,
// and so the resource is stale.
func (f *feed) doWithout(ctx context.Context, cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.absent {
		f.failing = time.Now()
		logr.FromContextOrDiscard(ctx).Info("Doing without a resource until it can be read", "cause", cause.Error())
	}
	f.asOf, f.absent, f.failure = f.started, true, nil
	if f.listed && !apierrors.IsNotFound(cause) {
		f.failure = cause
	}
}
