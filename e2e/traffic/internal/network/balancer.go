//go:build linux

package network

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"
)

const checkInterval = 50 * time.Millisecond

// Balancer stands for an appliance in front of the infra nodes, or a router with equal-cost paths. It
// sends each request through one of the hosts that passed their last health check, and retries nothing.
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

// Ask sends one request.
func (b *Balancer) Ask(ctx context.Context, protocol Protocol, to netip.AddrPort) Result {
	hosts := b.Healthy()
	if len(hosts) == 0 {
		return Result{
			Protocol: protocol, To: to, Sent: time.Now(), Finished: time.Now(),
			Err: errors.New("no host passes its health check"),
		}
	}
	return b.client.AskVia(ctx, hosts[rand.IntN(len(hosts))].Name, protocol, to)
}
