package desired_test

import (
	"net/netip"
	"testing"

	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/names"
)

const poolKey, sharingKey = "metallb.io/address-pool", "metallb.io/allow-shared-ip"

func TestPlacement(t *testing.T) {
	ask := func(key, value string) func(*world) {
		return func(w *world) { w.Service.Balancer.Annotations[key] = value }
	}
	askIP := func(ip string) func(*world) { return func(w *world) { w.Service.Balancer.RequestedIP = ip } }
	write := func(w *world) { w.writeTwin() }
	serve := func(w *world) { w.writeTwin(); w.assignAddress() }
	allowAll := func(w *world) {
		w.Policy.Services.AllowedAddresses = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}
	}
	newDefault := func(w *world) { w.Policy.Services.Annotations[poolKey] = "other" }
	leftByKCCM := func(w *world) {
		delete(w.Twin.Labels, names.InstanceLabel)
		w.Twin.Annotations, w.Twin.Spec.LoadBalancerIP = map[string]string{poolKey: "legacy"}, "203.0.113.7"
	}
	allocatorWrites := func(w *world) { w.Twin.Spec.LoadBalancerIP = "198.51.100.1" }
	kccmLeft := func(key, pool string) func(*world) {
		return func(w *world) {
			leftByKCCM(w)
			w.Twin.Annotations, w.Twin.Spec.LoadBalancerIP = map[string]string{key: pool}, ""
		}
	}
	type steps = []func(*world)
	for _, test := range []struct {
		name          string
		steps         steps
		ip, pool      string
		refusal, note names.Reason
	}{
		{name: "the default pool", pool: "default"},
		{name: "an allowed pool", steps: steps{ask(poolKey, "public")}, pool: "public"},
		{name: "the default pool by name", steps: steps{ask(poolKey, "default")}, pool: "default"},
		{
			name:    "another pool",
			steps:   steps{ask("metallb.universe.tf/address-pool", "secret")},
			refusal: names.PoolNotAllowed,
		},
		{name: "an allowed address replaces the default pool", steps: steps{askIP("192.0.2.1")}, ip: "192.0.2.1"},
		{name: "also under Cilium's key", steps: steps{ask("lbipam.cilium.io/ips", "192.0.2.1")}},
		{name: "another address", steps: steps{askIP("203.0.113.7")}, refusal: names.AddressNotAllowed},
		{
			name:    "another address behind an allowed one",
			steps:   steps{ask("lbipam.cilium.io/ips", "192.0.2.1, 203.0.113.7")},
			refusal: names.AddressNotAllowed,
		},
		{
			name:    "no address at all",
			steps:   steps{ask("metallb.io/loadBalancerIPs", "192.0.2.0/24")},
			refusal: names.AddressNotAllowed,
		},
		{name: "the tenant's edit moves a served twin", steps: steps{serve, askIP("192.0.2.1")}, ip: "192.0.2.1"},
		{name: "and so does taking it back", steps: steps{askIP("192.0.2.1"), serve, askIP("")}, pool: "default"},
		{
			name:    "a refused edit does not",
			steps:   steps{serve, askIP("203.0.113.7")},
			pool:    "default",
			refusal: names.AddressNotAllowed,
		},
		{
			name:  "nor taking that back",
			steps: steps{serve, newDefault, askIP("203.0.113.7"), write, askIP("203.0.113.8"), write, askIP("")},
			pool:  "default",
			note:  names.PlacementKept,
		},
		{
			name:  "nor a policy that comes to allow it",
			steps: steps{serve, askIP("203.0.113.7"), write, allowAll},
			pool:  "default",
			note:  names.PlacementKept,
		},
		{name: "nor does a new default", steps: steps{serve, newDefault}, pool: "default", note: names.PlacementKept},
		{
			name:  "nor a new default with a new sharing key",
			steps: steps{serve, newDefault, ask(sharingKey, "k")},
			pool:  "default",
			note:  names.PlacementKept,
		},
		{
			name:    "nor a withdrawn permission",
			steps:   steps{askIP("192.0.2.1"), serve, func(w *world) { w.Policy.Services.AllowedAddresses = nil }},
			ip:      "192.0.2.1",
			refusal: names.AddressNotAllowed,
		},
		{
			name:  "nor adoption",
			steps: steps{serve, leftByKCCM, askIP("192.0.2.1")},
			ip:    "203.0.113.7",
			pool:  "legacy",
			note:  names.PlacementKept,
		},
		{
			name:  "an allowed edit after a refused one does",
			steps: steps{serve, askIP("203.0.113.7"), write, askIP("192.0.2.1")},
			ip:    "192.0.2.1",
		},
		{
			name:  "the allocator's loadBalancerIP stays",
			steps: steps{serve, allocatorWrites},
			ip:    "198.51.100.1",
			pool:  "default",
		},
		{
			name:  "also before it is announced",
			steps: steps{write, allocatorWrites, newDefault},
			ip:    "198.51.100.1",
			pool:  "other",
		},
		{
			name:  "until the tenant asks for another",
			steps: steps{serve, allocatorWrites, write, askIP("192.0.2.1")},
			ip:    "192.0.2.1",
		},
		{name: "a request that KCCM passed on unchecked does not", steps: steps{write, leftByKCCM}, pool: "default"},
		{
			name:  "an address that came from the pool is no difference",
			steps: steps{serve, kccmLeft("metallb.io/ip-allocated-from-pool", "default")},
		},
		{
			name:  "one from another pool is",
			steps: steps{serve, kccmLeft("metallb.io/ip-allocated-from-pool", "legacy")},
			note:  names.PlacementKept,
		},
		{
			name:  "the pool under its older key is none",
			steps: steps{serve, kccmLeft("metallb.universe.tf/address-pool", "default")},
		},
		{
			name:  "nor a request for the address that it has",
			steps: steps{serve, kccmLeft(poolKey, "legacy"), allowAll, askIP("198.51.100.1")},
			pool:  "legacy",
		},
		{name: "a twin with no address takes a new default", steps: steps{write, newDefault}, pool: "other"},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			rules := &w.Policy.Services
			rules.Annotations, rules.AllowedPools = map[string]string{poolKey: "default"}, []string{"public"}
			rules.AllowedAddresses = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
			for _, step := range test.steps {
				step(w)
			}
			for _, pass := range []string{"first pass", "second pass"} {
				plan, got := w.writeTwin(), []string{"", ""}
				if w.Twin != nil {
					got = []string{w.Twin.Spec.LoadBalancerIP, w.Twin.Annotations[poolKey]}
				}
				check(t, pass+": address and pool", got, []string{test.ip, test.pool})
				check(t, pass+": refusal", plan.Refusal.Reason, test.refusal)
				check(t, pass+": note", firstReason(plan.Notes), test.note)
			}
		})
	}
}

func TestSharingKeys(t *testing.T) {
	key := func(local bool, edit func(*world)) string {
		w := newWorld()
		w.Service.Balancer.Local, w.Service.Balancer.Annotations[sharingKey] = local, "dns"
		edit(w)
		return twinplan.Compute(w.View).Twin.Annotations[sharingKey]
	}
	same := func(*world) {}
	// A served twin keeps its key, so a release that computed another would end all new sharing with it.
	check(t, "the stored form", key(false, same), "kvfleet-11f806365621a65211a46f29ef9e259c")
	for _, test := range []struct {
		name           string
		edit           func(*world)
		cluster, local bool
	}{
		{"another Service", func(w *world) { w.Service.Key.Name = "udp" }, true, true},
		{"another selector", func(w *world) { w.Service.Balancer.Selector = "app=db" }, true, false},
		{"the same selector in another namespace", func(w *world) { w.Service.Key.Namespace = "bank" }, true, false},
		{"another key", func(w *world) { w.Service.Balancer.Annotations[sharingKey] = "web" }, false, false},
		{"another tenant", func(w *world) { w.ID.Name = "green" }, false, false},
		{"a namesake in another namespace", func(w *world) { w.ID.Namespace = "elsewhere" }, false, false},
	} {
		check(t, test.name+" shares under Cluster", key(false, test.edit) == key(false, same), test.cluster)
		check(t, test.name+" shares under Local", key(true, test.edit) == key(true, same), test.local)
	}
}
