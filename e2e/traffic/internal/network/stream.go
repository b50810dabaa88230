//go:build linux

package network

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"
)

const requestInterval = 10 * time.Millisecond

// Sender is a Client on the LAN, or a Balancer.
type Sender interface {
	Ask(ctx context.Context, protocol Protocol, to netip.AddrPort) Result
}

// Stream is a steady flow of requests, by turns TCP and UDP. None waits for the one before it, so
// a black hole does not slow the flow.
type Stream struct {
	stop     context.CancelFunc
	inFlight sync.WaitGroup
	mu       sync.Mutex
	results  []Result
}

// NewStream sends requests until Stop is called or the test ends.
func NewStream(t testing.TB, sender Sender, to netip.AddrPort) *Stream {
	sending, stop := context.WithCancel(t.Context())
	s := &Stream{stop: stop}
	next, after := TCP, UDP
	s.inFlight.Go(func() {
		every(sending, requestInterval, func() {
			protocol := next
			next, after = after, next
			s.inFlight.Go(func() {
				result := sender.Ask(t.Context(), protocol, to)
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
