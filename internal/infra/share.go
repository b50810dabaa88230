package infra

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/model"
)

// Shards come and go in batches, which these waits turn into one list and one sweep.
const listDelay, sweepDelay = 50 * time.Millisecond, time.Second

// share is the part of the infra cluster whose Services, slices and Endpoints a replica keeps.
//
// VMIs and launchers are kept for all namespaces. A VM's address is checked against every other's,
// and listing them again would make a handover slow.
type share struct {
	// feeds are those that are divided, and shardOf is nil if all is kept.
	feeds   reflector.Group
	shardOf func(namespace string) int

	mu sync.RWMutex
	// holds counts the calls of Hold that are in force, by shard.
	holds map[int]int
	sweep *time.Timer
}

func (s *share) covers(namespace string) bool {
	if s.shardOf == nil {
		return true
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.holds[s.shardOf(namespace)] > 0
}

// Divide makes the cache keep Services, slices and Endpoints only for the shards that Hold names.
// It must come before Start.
func (c *Cache) Divide(shardOf func(namespace string) int) {
	c.share.shardOf, c.share.holds = shardOf, map[int]int{}
}

// Hold keeps the objects of a shard until ctx ends. It returns once they are listed, or ctx has ended.
func (c *Cache) Hold(ctx context.Context, shard int) {
	s := &c.share
	s.mu.Lock()
	s.holds[shard]++
	s.mu.Unlock()
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.holds[shard]--; s.sweep != nil {
			s.sweep.Stop()
		}
		s.sweep = time.AfterFunc(sweepDelay, c.sweep)
	})
	since := time.Now()
	_ = wait.PollUntilContextCancel(ctx, listDelay, false, func(context.Context) (bool, error) {
		return s.feeds.Check(since) == nil, nil // the feeds report their own failures
	})
}

func (c *Cache) sweep() {
	c.Services.Retain(func(service *corev1.Service) bool { return c.share.covers(service.Namespace) })
	c.Endpoints.Retain(func(object *model.EndpointsObject) bool { return c.share.covers(object.Key.Namespace) })
	c.Slices.Retain(func(slice *discoveryv1.EndpointSlice) bool { return c.share.covers(slice.Namespace) })
}
