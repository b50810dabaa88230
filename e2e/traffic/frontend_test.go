//go:build linux && traffic

package traffic

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

// frontend is a Service as its clients see it: addresses behind a balancer.
type frontend struct {
	*network.Balancer
	site *site
	// addresses has one for each IP family, IPv4 first.
	addresses []netip.AddrPort
	// keepsClientIP is what the Service's policy promises.
	keepsClientIP bool
}

// expose waits for the Service's addresses, and puts a balancer in front of its twin.
func (s *site) expose(service *lab.Service) *frontend {
	s.t.Helper()
	s.Eventually(service.HasAddress)
	twin, err := service.Twin()
	s.Must(err)
	healthPort := uint16(cmp.Or(twin.Spec.HealthCheckNodePort, proxyHealthPort))
	f := &frontend{
		Balancer: network.NewBalancer(s.t, s.client, s.infra.hosts, healthPort),
		site:     s, keepsClientIP: service.Spec.HealthCheckNodePort != 0,
	}
	for _, text := range lab.Addresses(twin) {
		if addr := netip.MustParseAddr(text); addr.Is4() || s.infra.hasIPv6 {
			f.addresses = append(f.addresses, netip.AddrPortFrom(addr, uint16(service.Spec.Ports[0].Port)))
		}
	}
	return f
}

// serve is expose, and a wait until requests reach the pods.
func (s *site) serve(service *lab.Service, pods ...*pod) *frontend {
	s.t.Helper()
	f := s.expose(service)
	s.Eventually(f.reaches(pods...))
	return f
}

// reaches holds when a burst of requests to each address, over each protocol, is answered in full,
// by all the pods and no other.
func (f *frontend) reaches(pods ...*pod) lab.Check {
	return func() error {
		for _, to := range f.addresses {
			for _, protocol := range []network.Protocol{network.UDP, network.TCP} {
				if err := f.verify(f.burst(protocol, to), pods...); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// burst is so large that one of two pods is missed less than once in a billion times.
func (f *frontend) burst(protocol network.Protocol, to netip.AddrPort) []network.Result {
	ctx, cancel := context.WithTimeout(f.site.t.Context(), 3*time.Second)
	defer cancel()
	results := make([]network.Result, 32)
	var group sync.WaitGroup
	for i := range results {
		group.Go(func() { results[i] = f.Ask(ctx, protocol, to) })
	}
	group.Wait()
	return results
}

// verify requires every request to have been answered, by all the pods and no other.
func (f *frontend) verify(results []network.Result, pods ...*pod) error {
	answered, want := sets.New[string](), sets.New[string]()
	for _, r := range results {
		if r.Err != nil {
			return fmt.Errorf("%d of %d requests failed, first %v", failures(results), len(results), r)
		}
		if client := f.site.client.Addr(r.To.Addr()); f.keepsClientIP && r.Peer != client {
			return fmt.Errorf("the pod did not see the client's %v: %v", client, r)
		}
		answered.Insert(r.Pod)
	}
	for _, pod := range pods {
		want.Insert(pod.Name)
	}
	return lab.Equal("pods that answered", sets.List(answered), sets.List(want))
}

func failures(results []network.Result) (count int) {
	for _, r := range results {
		if r.Err != nil {
			count++
		}
	}
	return count
}

// entersBy holds when exactly these hosts pass their health check.
func (f *frontend) entersBy(hosts ...*network.Node) lab.Check {
	return func() error { return lab.Equal("healthy hosts", f.Healthy(), hosts) }
}

// stream starts steady requests to the first address.
func (f *frontend) stream() *network.Stream { return f.Stream(f.site.t, f.addresses[0]) }

// failsNone ends a stream, all of whose requests the pods must have answered.
func (f *frontend) failsNone(stream *network.Stream, pods ...*pod) {
	f.site.t.Helper()
	results := stream.Stop()
	f.site.Must(f.verify(results, pods...))
	f.site.figure("0 of %d requests failed", len(results))
}

// figure prints a measurement for docs/traffic.md.
func (s *site) figure(format string, args ...any) {
	s.t.Helper()
	s.t.Logf("figure: "+format, args...)
}
