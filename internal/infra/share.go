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
	// reflectors are those of the divided resources. shardOf is nil if all namespaces are kept.
	reflectors reflector.Group
	shardOf    func(namespace string) int

	mu    sync.RWMutex
	holds map[int]hold
	sweep *time.Timer
}

// hold counts the calls of Hold that are in force for one shard.
type hold struct {
	count int
	// since is when the count last rose from zero. A list from before then lacks the shard's objects.
	since time.Time
}

func (s *share) covers(namespace string) bool {
	if s.shardOf == nil {
		return true
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.holds[s.shardOf(namespace)].count > 0
}

// Divide makes the cache keep Services, slices and Endpoints only for the shards that Hold names.
// It must come before Start.
func (c *Cache) Divide(shardOf func(namespace string) int) {
	c.share.shardOf, c.share.holds = shardOf, map[int]hold{}
}

// Hold keeps the objects of a shard until ctx ends. It returns once they are listed, or ctx has ended.
func (c *Cache) Hold(ctx context.Context, shard int) {
	since := c.share.addHold(shard, +1)
	context.AfterFunc(ctx, func() {
		c.share.addHold(shard, -1)
		c.sweepSoon()
	})
	mayBeListed := time.Since(since) > listDelay
	_ = wait.PollUntilContextCancel(ctx, listDelay, mayBeListed, func(context.Context) (bool, error) {
		return c.share.reflectors.Check(since) == nil, nil // the reflectors report their own failures
	})
}

func (s *share) addHold(shard, delta int) (since time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.holds[shard]
	if h.count == 0 {
		h.since = time.Now()
	}
	h.count += delta
	s.holds[shard] = h
	return h.since
}

func (c *Cache) sweepSoon() {
	c.share.mu.Lock()
	defer c.share.mu.Unlock()
	if c.share.sweep != nil {
		c.share.sweep.Stop()
	}
	c.share.sweep = time.AfterFunc(sweepDelay, c.sweep)
}

func (c *Cache) sweep() {
	c.Services.Retain(func(service *corev1.Service) bool { return c.share.covers(service.Namespace) })
	c.Endpoints.Retain(func(object *model.EndpointsObject) bool { return c.share.covers(object.Key.Namespace) })
	c.Slices.Retain(func(slice *discoveryv1.EndpointSlice) bool { return c.share.covers(slice.Namespace) })
}
