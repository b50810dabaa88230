package controller

import (
	"context"
	"errors"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/writer"
)

// persistentAfter is the number of failures in a row, about three seconds' worth, after which a failure is
// no longer expected to pass by itself.
const persistentAfter = 7

// ErrCacheFull is the error of a write that was not sent because of Work.CacheExceeds.
var ErrCacheFull = errors.New("the tenant's twins and slices take all that limits.cacheBytes allows")

// CacheExceeds reports whether the tenant's twins and slices take more of the infra cache than this multiple
// of limits.cacheBytes. They then stop growing. The tenant stays connected, so that it can delete Services.
func (w *Work) CacheExceeds(multiple float64) bool {
	return float64(w.Listers.Infra.Weight(w.Tenant.InfraID)) > multiple*float64(w.Listers.Policy.Limits.CacheBytes)
}

// Persistent reports whether the key has failed so often that its owner should be told.
func (w *Work) Persistent() bool { return w.Failures >= persistentAfter }

// FailureCause words the error of a write to the infra cluster for the tenant. It is the zero Cause for a
// nil error. settled is false while the failure may still pass by itself, as even a Forbidden can: an API
// server answers so for a moment after it starts.
func (w *Work) FailureCause(err error) (cause desired.Cause, settled bool) {
	if err == nil {
		return desired.Cause{}, true
	}
	if _, contested := errors.AsType[*writer.Contested](err); contested {
		return desired.Causef(names.Contested, "something in the infra cluster keeps undoing changes to the "+
			"load balancer, so they are repeated only once a minute"), true
	}
	if errors.Is(err, ErrCacheFull) {
		return desired.Causef(names.LimitExceeded, "the cluster's load balancers, with those of deleted Services, "+
			"have reached the size that the operator allows, so none is added or enlarged"), true
	}
	cause = servicestatus.Failure(err)
	switch {
	case cause.Reason != names.InfraError, errors.Is(err, context.DeadlineExceeded):
		return cause, true
	case kube.Raced(err):
		return cause, false
	default:
		return cause, w.Persistent()
	}
}
