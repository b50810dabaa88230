package reflector

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/metrics"
)

// failureGracePeriod is how long a failure must last before it is reported, so that a reconnection is not.
const failureGracePeriod = 5 * time.Second

// status records how the attempts of one runner go. It is safe for concurrent use.
type status struct {
	mu sync.Mutex
	// attemptBegan is when the current attempt began, and cancelAttempt ends that attempt.
	attemptBegan  time.Time
	cancelAttempt context.CancelFunc
	// listedAt is the beginning of the last attempt that listed the resource or found it absent.
	listedAt time.Time
	// everListed says that a list has succeeded at least once.
	everListed bool
	// restoredAt is when a list last had an older version than the one before.
	restoredAt time.Time
	// failure is why no watch has worked since failingSince.
	failure      error
	failingSince time.Time
	// absent says that the resource cannot be read, for a cause that Resource.Optional accepts.
	absent bool
}

// beginAttempt returns the context of a new attempt, which listedSince may end.
func (s *status) beginAttempt(ctx context.Context) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancelAttempt != nil {
		s.cancelAttempt()
	}
	s.attemptBegan = time.Now()
	ctx, s.cancelAttempt = context.WithCancel(ctx)
	return ctx
}

// listedSince reports whether the resource was listed after the moment. If it was not, a new list is
// started, and the error is the failure that stands in its way, if any.
func (s *status) listedSince(moment time.Time) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listedAt.After(moment) {
		return true, nil
	}
	if s.cancelAttempt != nil && s.attemptBegan.Before(moment) {
		s.cancelAttempt()
	}
	brieflyThrottled := kube.Delay(s.failure) > 0 && s.lastingFailureLocked() == nil
	if s.absent || brieflyThrottled {
		return false, nil
	}
	return false, s.failure
}

// health returns the runner's part of a Health, and whether the resource is optional and absent.
func (s *status) health() (health Health, absent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Health{Stale: s.lastingFailureLocked(), Restored: s.restoredAt}, s.absent
}

func (s *status) lastingFailureLocked() error {
	if time.Since(s.failingSince) < failureGracePeriod {
		return nil
	}
	return s.failure
}

// recordListed notes a complete list. An earlier failure stays until the watch works too.
func (s *status) recordListed(ctx context.Context, restored bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listedAt, s.everListed = s.attemptBegan, true
	if restored {
		s.restoredAt = time.Now()
		log := logr.FromContextOrDiscard(ctx)
		log.Info("Read a resource again whose versions went back, as after a restore from a backup")
		metrics.Restores.WithLabelValues(string(kube.Infra)).Inc()
	}
}

func (s *status) recordWatching(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		logr.FromContextOrDiscard(ctx).Info("Watching a resource again")
	}
	s.failure, s.absent = nil, false
}

func (s *status) recordFailure(ctx context.Context, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		s.failingSince = time.Now()
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot watch a resource")
	}
	s.failure, s.absent = err, false
}

// recordAbsent counts an optional resource that cannot be read as listed. If it was read before and the
// right to do so has been taken away, its objects stay in the store, which is then reported as stale.
func (s *status) recordAbsent(ctx context.Context, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.absent {
		s.failingSince = time.Now()
		logr.FromContextOrDiscard(ctx).Info("Doing without a resource until it can be read", "cause", cause.Error())
	}
	s.listedAt, s.absent, s.failure = s.attemptBegan, true, nil
	if s.everListed && !apierrors.IsNotFound(cause) {
		s.failure = cause
	}
}
