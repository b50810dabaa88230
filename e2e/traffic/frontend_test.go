//go:build linux && traffic

package traffic

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

// frontend is a Service as a client sees it.
type frontend struct {
	network.Sender
	site    *site
	service *lab.Service
	client  *network.Client
	// addresses has one for each IP family, IPv4 first.
	addresses []netip.AddrPort
	// keepsClientIP is what the Service's policy promises.
	keepsClientIP bool
	healthPort    uint16
}

// expose waits for the Service's addresses. Requests enter by the host that MetalLB announces from.
func (s *site) expose(service *lab.Service) *frontend {
	s.t.Helper()
	s.Eventually(service.HasAddress)
	twin, err := service.Twin()
	s.Must(err)
	return s.frontendOf(service, twin)
}

// frontendOf returns the frontend at the addresses of an infra Service that leads to a tenant's.
func (s *site) frontendOf(service *lab.Service, infraService *corev1.Service) *frontend {
	f := &frontend{
		Sender: s.client, site: s, service: service, client: s.client,
		keepsClientIP: service.Spec.HealthCheckNodePort != 0,
		healthPort:    uint16(cmp.Or(infraService.Spec.HealthCheckNodePort, lab.ProxyHealthPort)),
	}
	for _, text := range lab.Addresses(infraService) {
		addr := netip.MustParseAddr(text)
		if addr.Is4() || s.infra.hasIPv6 {
			f.addresses = append(f.addresses, netip.AddrPortFrom(addr, uint16(service.Spec.Ports[0].Port)))
		}
	}
	return f
}

// balanced is a frontend whose requests enter by every host that passes its health check.
type balanced struct {
	*frontend
	balancer *network.Balancer
}

// balance is expose for a client of its own, behind a balancer.
func (s *site) balance(service *lab.Service) balanced {
	s.t.Helper()
	f := s.expose(service)
	f.client = &network.Client{Node: s.infra.newNode(s.t, s.Lab.Unique("client"))}
	for _, host := range s.infra.hosts {
		network.Link(s.t, f.client.Node, host)
		f.client.Route(s.t, host, serviceRanges...)
	}
	balancer := network.NewBalancer(s.t, f.client, s.infra.hosts, f.healthPort)
	f.Sender = balancer
	return balanced{f, balancer}
}

// entersBy holds when exactly these hosts pass their health check.
func (b balanced) entersBy(hosts ...*network.Node) lab.Check {
	return func() error { return lab.Equal("healthy hosts", b.balancer.Healthy(), hosts) }
}

// isDarkVia holds when none of the hosts gets a request to a pod, whatever its health check says.
func (b balanced) isDarkVia(hosts ...*network.Node) lab.Check {
	return func() error {
		for _, host := range hosts {
			ctx, cancel := context.WithTimeout(b.site.t.Context(), time.Second)
			result := b.client.AskVia(ctx, host.Name, network.UDP, b.addresses[0])
			cancel()
			if result.Err == nil {
				return fmt.Errorf("answered: %v", result)
			}
		}
		return nil
	}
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

// isAnsweredBy holds when each of the pods answers some request of a burst. Others may fail.
func (f *frontend) isAnsweredBy(pods ...*pod) lab.Check {
	return func() error {
		failed := func(r network.Result) bool { return r.Err != nil }
		return f.verify(slices.DeleteFunc(f.burst(network.UDP, f.addresses[0]), failed), pods...)
	}
}

// holds is true while the twin has one pod's VM held back, and the other's ready.
func (f *frontend) holds(held, ready *pod) lab.Check {
	return f.service.RoutesBy(map[lab.RouteState][]*lab.VM{lab.Unready: {held.vm.VM}, lab.Ready: {ready.vm.VM}})
}

// burst is so large that one of two pods is missed less than once in a billion times.
func (f *frontend) burst(protocol network.Protocol, to netip.AddrPort) []network.Result {
	ctx, cancel := context.WithTimeout(f.site.t.Context(), 1500*time.Millisecond)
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
		client := f.client.Addr(r.To.Addr())
		if f.keepsClientIP && r.Peer != client {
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

// announcedBy holds when exactly these hosts answer ARP for the first address.
func (f *frontend) announcedBy(hosts ...*network.Node) lab.Check {
	return func() error {
		got, err := f.announcers()
		return cmp.Or(err, lab.Equal(fmt.Sprint("hosts that announce ", f.addresses[0].Addr()), got, hosts))
	}
}

// announcer waits until exactly one host announces the first address, and returns it.
func (f *frontend) announcer() *network.Node {
	f.site.t.Helper()
	var hosts []*network.Node
	f.site.Eventually(func() (err error) {
		hosts, err = f.announcers()
		return cmp.Or(err, lab.Equal("hosts that announce", len(hosts), 1))
	})
	return hosts[0]
}

func (f *frontend) announcers() ([]*network.Node, error) {
	return f.site.infra.lan.Announcers(f.site.client.Node, f.addresses[0].Addr())
}

// isDark holds when no request of a burst to the first address is answered.
func (f *frontend) isDark() error {
	results := f.burst(network.UDP, f.addresses[0])
	return lab.Equal("requests answered", len(results)-failures(results), 0)
}

// stream starts steady requests to the first address.
func (f *frontend) stream() *network.Stream { return network.NewStream(f.site.t, f, f.addresses[0]) }

// failsNone ends a stream, all of whose requests the pods must have answered.
func (f *frontend) failsNone(stream *network.Stream, pods ...*pod) {
	f.site.t.Helper()
	results := stream.Stop()
	f.site.Must(f.verify(results, pods...))
	f.site.figure("0 of %d requests failed", len(results))
}

// losses describes what went wrong with some requests.
func losses(results []network.Result) string {
	var lost, failed, delayed int
	for _, r := range results {
		switch {
		case r.Err != nil && r.Protocol == network.UDP:
			lost++
		case r.Err != nil:
			failed++
		case r.Finished.Sub(r.Sent) >= time.Second:
			delayed++
		}
	}
	return fmt.Sprintf("of %d requests, %d datagrams were lost, %d HTTP requests failed, and %d took a second or more",
		len(results), lost, failed, delayed)
}

// figure prints a measurement for docs/traffic.md.
func (s *site) figure(format string, args ...any) {
	s.t.Helper()
	s.t.Logf("figure: "+format, args...)
}
