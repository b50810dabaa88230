//go:build linux

package network

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	checkInterval   = 50 * time.Millisecond
	requestInterval = 10 * time.Millisecond
)

// Balancer stands for the load balancer in front of the infra nodes. It sends each request through
// one of the hosts that passed their last health check, and retries nothing.
type Balancer struct {
	client  *Client
	hosts   []*Node
	healthy []atomic.Bool
}

// NewBalancer checks the hosts on healthPort until the test ends.
func NewBalancer(t testing.TB, client *Client, hosts []*Node, healthPort uint16) *Balancer {
	b := &Balancer{client: client, hosts: hosts, healthy: make([]atomic.Bool, len(hosts))}
	ctx := t.Context()
	for i, host := range hosts {
		go every(ctx, checkInterval, func() { b.healthy[i].Store(client.Healthy(ctx, host, healthPort)) })
	}
	return b
}

// Healthy returns the hosts that get requests now.
func (b *Balancer) Healthy() []*Node {
	var hosts []*Node
	for i, host := range b.hosts {
		if b.healthy[i].Load() {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// Result is the fate of one request.
type Result struct {
	Answer
	Err            error
	Protocol       Protocol
	To             netip.AddrPort
	Via            *Node
	Sent, Finished time.Time
}

func (r Result) String() string {
	return fmt.Sprintf("%s to %v through %v at %s: answer %v, error %v", r.Protocol, r.To, r.Via, r.Sent.Format(time.StampMilli), r.Answer, r.Err)
}

// Ask sends one request.
func (b *Balancer) Ask(ctx context.Context, protocol Protocol, to netip.AddrPort) Result {
	r := Result{Protocol: protocol, To: to, Sent: time.Now(), Err: errors.New("no host passes its health check")}
	if hosts := b.Healthy(); len(hosts) > 0 {
		r.Via = hosts[rand.IntN(len(hosts))]
		r.Answer, r.Err = b.client.Ask(ctx, r.Via, protocol, to)
	}
	r.Finished = time.Now()
	return r
}

// Stream is a steady flow of requests, by turns TCP and UDP. None waits for the one before it, so
// a black hole does not slow the flow.
type Stream struct {
	stop     context.CancelFunc
	inFlight sync.WaitGroup
	mu       sync.Mutex
	results  []Result
}

// Stream sends requests until Stop is called or the test ends.
func (b *Balancer) Stream(t testing.TB, to netip.AddrPort) *Stream {
	sending, stop := context.WithCancel(t.Context())
	s := &Stream{stop: stop}
	next, after := TCP, UDP
	s.inFlight.Go(func() {
		every(sending, requestInterval, func() {
			protocol := next
			next, after = after, next
			s.inFlight.Go(func() {
				result := b.Ask(t.Context(), protocol, to)
				s.mu.Lock()
				defer s.mu.Unlock()
				s.results = append(s.results, result)
			})
		})
	})
	return s
}

// Since returns the finished requests that were sent after start, in the order of their finishing.
func (s *Stream) Since(start time.Time) []Result {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.results), func(r Result) bool { return r.Sent.Before(start) })
}

// Abandon ends the flow, and leaves the requests in flight to time out.
func (s *Stream) Abandon() { s.stop() }

// Stop ends the flow, waits for the requests in flight, and returns all results.
func (s *Stream) Stop() []Result {
	s.stop()
	s.inFlight.Wait()
	return s.results
}

func every(ctx context.Context, interval time.Duration, f func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		f()
		<-ticker.C
	}
}
