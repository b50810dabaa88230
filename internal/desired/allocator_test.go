package desired_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

const (
	metalLBAddressKey = "metallb.io/loadBalancerIPs"
	ciliumAddressKey  = "lbipam.cilium.io/ips"
	kubeVIPAddressKey = "kube-vip.io/loadbalancerIPs"
)

func allocatedByMetalLB(twin *corev1.Service) {
	twin.Annotations["metallb.io/ip-allocated-from-pool"] = "default"
}

func allocatedByCilium(twin *corev1.Service) {
	twin.Status.Conditions = []metav1.Condition{{Type: "cilium.io/IPAMRequestSatisfied", Status: metav1.ConditionTrue}}
}

func allocatedByKubeVIP(twin *corev1.Service) {
	ip := twin.Status.LoadBalancer.Ingress[0].IP
	twin.Spec.LoadBalancerIP, twin.Annotations[kubeVIPAddressKey], twin.Labels["implementation"] = ip, ip, "kube-vip"
}

// pool returns a pool with the addresses that the book's allocator gives out.
func pool(allocator model.Allocator, selector string) *model.AddressPool {
	parsed, err := labels.Parse(selector)
	if err != nil {
		panic(err)
	}
	return &model.AddressPool{Allocator: allocator, Selectors: []labels.Selector{parsed}, Ranges: []model.AddressRange{
		{First: netip.MustParseAddr("198.51.100.0"), Last: netip.MustParseAddr("198.51.100.255")},
	}}
}

func (b *book) hasPools(pools ...*model.AddressPool) {
	b.Pools = func() ([]*model.AddressPool, bool) { return pools, true }
}

func TestARequestedAddressReachesEveryAllocator(t *testing.T) {
	const ip, both = "192.0.2.1", "192.0.2.1,192.0.2.2"
	for name, test := range map[string]struct {
		request edit
		// want is spec.loadBalancerIP, and the annotations of MetalLB, Cilium and kube-vip.
		want []string
	}{
		"loadBalancerIP": {requesting(ip), []string{ip, "", "", ip}},
		"MetalLB's key":  {annotated(metalLBAddressKey, ip), []string{"", ip, ip, ip}},
		"Cilium's key":   {annotated(ciliumAddressKey, ip), []string{"", ip, ip, ip}},
		"with a space": {
			annotated(ciliumAddressKey, "192.0.2.1, 192.0.2.2"), []string{"", both, "192.0.2.1, 192.0.2.2", both},
		},
	} {
		b := newBook()
		b.Policy.Services.AllowedAddresses = anyAddress
		twin := b.plan(b.add("web", test.request)).Twin
		a := twin.Annotations
		got := []string{twin.Spec.LoadBalancerIP, a[metalLBAddressKey], a[ciliumAddressKey], a[kubeVIPAddressKey]}
		check(t, name, got, test.want)
		check(t, name+": kube-vip's label", twin.Labels["implementation"], "kube-vip")
	}

	b := newBook()
	check(t, "the label without a request", b.plan(b.add("web")).Twin.Labels["implementation"], "")
	reserved := twinplan.Reserve(b.Tenant, twinplan.Reservation{Address: netip.MustParseAddr(ip)}, b.now)
	check(t, "a reservation", []string{reserved.Labels["implementation"], reserved.Annotations[kubeVIPAddressKey]},
		[]string{"kube-vip", ip})
}

func TestAnEditedAddressReachesKubeVIPAndIsChecked(t *testing.T) {
	const ip = "192.0.2.1"
	b := newBook()
	b.Policy.Services.AllowedAddresses = anyAddress
	web := b.served("web")
	allocatedByKubeVIP(b.TwinOf(web))
	check(t, "kube-vip's own choice", b.plan(web).Twin, b.TwinOf(web))

	requesting(ip)(web)
	b.serve(web)
	check(t, "kube-vip's annotation", b.TwinOf(web).Annotations[kubeVIPAddressKey], ip)
	plan := b.plan(web)
	check(t, "notes while the allocator has time", plan.Notes, nil)
	check(t, "recheck", plan.Recheck, 14*time.Second)

	b.now = b.now.Add(plan.Recheck)
	check(t, "notes if it does nothing", b.plan(web).Notes, []desired.Cause{{
		Reason:  names.AddressMismatch,
		Message: "the Service asks for the address 192.0.2.1, but the infra cluster has assigned " + firstIP,
	}})
	b.TwinOf(web).Status.LoadBalancer.Ingress[0].IP = ip
	check(t, "notes once it has moved the twin", b.plan(web).Notes, nil)
}

func TestAPoolThatTheAllocatorIgnoresIsRefused(t *testing.T) {
	cilium, metalLB := pool(model.Cilium, ""), pool(model.MetalLB, "")
	private := annotated(poolKey, "private")
	for _, test := range []struct {
		name    string
		pools   []*model.AddressPool
		traces  func(*corev1.Service)
		request edit
		want    names.Reason
	}{
		{name: "Cilium", pools: []*model.AddressPool{cilium}, request: private, want: names.PoolNotSupported},
		{name: "MetalLB", pools: []*model.AddressPool{metalLB}, request: private},
		{name: "both", pools: []*model.AddressPool{cilium, metalLB}, request: private},
		{name: "the default pool by name", pools: []*model.AddressPool{cilium}, request: annotated(poolKey, "public")},
		{
			name: "a class that is only a pool", pools: []*model.AddressPool{cilium}, request: ofClass("by-pool"),
			want: names.PoolNotSupported,
		},
		{name: "a class with a label too", pools: []*model.AddressPool{cilium}, request: ofClass("by-label")},
		{name: "a twin that Cilium serves", traces: allocatedByCilium, request: private, want: names.PoolNotSupported},
		{name: "one that kube-vip serves", traces: allocatedByKubeVIP, request: private, want: names.PoolNotSupported},
		{name: "one that MetalLB serves", traces: allocatedByMetalLB, request: private},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := newBook()
			rules, inPrivate := &b.Policy.Services, map[string]string{poolKey: "private"}
			rules.Annotations, rules.AllowedPools = map[string]string{poolKey: "public"}, []string{"private"}
			rules.Classes = map[string]*policy.Services{
				"by-pool":  {Annotations: inPrivate},
				"by-label": {Annotations: inPrivate, Labels: map[string]string{"pool": "private"}},
			}
			b.hasPools(test.pools...)
			web := b.served("web", test.request)
			if test.traces != nil {
				test.traces(b.TwinOf(web))
			}
			check(t, "refusal", b.plan(web).Refusal.Reason, test.want)
			check(t, "has a twin", b.TwinOf(web) != nil, test.want == "" || test.traces != nil)
		})
	}
}

func TestNoChangeOfLabelsTakesAnAddress(t *testing.T) {
	type labelSet = map[string]string
	elsewhere := pool(model.Cilium, "billing=a")
	elsewhere.Ranges = nil
	mistyped := labelSet{"pool": "pubic", "billing": "b", "new": "x"}
	for _, test := range []struct {
		name string
		// pools are unreadable if nil.
		pools        []*model.AddressPool
		forced, want labelSet
	}{
		{
			"a mistyped value", []*model.AddressPool{pool(model.Cilium, "pool=public"), elsewhere},
			mistyped, labelSet{"pool": "public", "billing": "b", "new": "x"},
		},
		{"a removed label", []*model.AddressPool{pool(model.MetalLB, "pool")}, nil, labelSet{"pool": "public"}},
		{"a label that must be absent", []*model.AddressPool{pool(model.Cilium, "!new")}, labelSet{"new": "x"}, nil},
		{"another value that is selected", []*model.AddressPool{pool(model.Cilium, "pool")}, mistyped, mistyped},
		{
			"a pool that also selects by namespace",
			[]*model.AddressPool{pool(model.Cilium, "io.kubernetes.service.namespace=infra,pool=public")},
			nil, labelSet{"pool": "public"},
		},
		{"unreadable pools", nil, mistyped, labelSet{"pool": "public", "billing": "a", "new": "x"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := newBook()
			if test.pools != nil {
				b.hasPools(test.pools...)
			}
			b.Policy.Services.Labels = labelSet{"pool": "public", "billing": "a"}
			web := b.served("web")
			allocatedByCilium(b.TwinOf(web))
			b.Policy.Services.Labels = test.forced
			for range 2 {
				plan := b.serve(web)
				check(t, "labels", model.Pick(plan.Twin.Labels, []string{"pool", "billing", "new"}), test.want)
				reported := slices.Contains(reasons(plan.Notes), names.PlacementKept)
				check(t, "reported", reported, !labels.Equals(test.forced, test.want))
			}
		})
	}
}

func TestAnAddressOfAnotherPoolByLabelIsNotInherited(t *testing.T) {
	b := newBook()
	b.hasPools(pool(model.Cilium, "pool=public"))
	b.Policy.Services.Labels = map[string]string{"pool": "public"}
	b.park("web")
	b.reserve("api")
	b.Policy.Services.Labels = map[string]string{"pool": "private"}
	web, api := b.served("web"), b.served("api")
	check(t, "twins", b.holdings(), []string{".1 web parked", ".2 api served", ".3 web served"})
	check(t, "why not", strings.HasSuffix(twinplan.Provenance(b.TwinOf(web)).Message, "another pool"), true)
	check(t, "the reservation's label", b.TwinOf(api).Labels["pool"], "public")
}

func TestASharedAddressStaysWhenTheTrafficPolicyChanges(t *testing.T) {
	local := func(s *model.Service) { s.Balancer.Local = true }
	unforce := func(b *book, _ *model.Service) { b.Policy.Services.ForceClusterPolicy = false }
	toLocal := func(_ *book, s *model.Service) { local(s) }
	for _, test := range []struct {
		name          string
		forced, alone bool
		traces        func(*corev1.Service)
		change        func(*book, *model.Service)
		kept          bool
	}{
		{
			name:   "forceClusterPolicy off on Cilium",
			forced: true,
			traces: allocatedByCilium,
			change: unforce,
			kept:   true,
		},
		{name: "the same with its own address", forced: true, alone: true, traces: allocatedByCilium, change: unforce},
		{name: "the same on MetalLB", forced: true, traces: allocatedByMetalLB, change: unforce},
		{name: "the Service becomes Local", traces: allocatedByMetalLB, change: toLocal, kept: true},
		{name: "the same with its own address", alone: true, traces: allocatedByMetalLB, change: toLocal},
		{name: "it also drops its key", traces: allocatedByMetalLB, change: func(_ *book, s *model.Service) {
			local(s)
			annotated(sharingKey, "")(s)
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := newBook()
			b.Policy.Services.AllowedAddresses, b.Policy.Services.ForceClusterPolicy = anyAddress, test.forced
			shared := []edit{annotated(sharingKey, "k"), requesting(firstIP)}
			if test.forced {
				shared = append(shared, local)
			}
			web := b.served("web", shared...)
			if !test.alone {
				b.served("dns", append(shared, onPort(53))...)
			}
			test.traces(b.TwinOf(web))
			key := b.TwinOf(web).Annotations[sharingKey]
			test.change(b, web)
			for range 2 {
				plan := b.serve(web)
				stays := plan.Twin.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyCluster
				check(t, "stays Cluster", stays, test.kept)
				check(t, "reported", slices.Contains(reasons(plan.Notes), names.PlacementKept), test.kept)
				if test.kept {
					check(t, "sharing key", plan.Twin.Annotations[sharingKey], key)
				}
			}
		})
	}
}

func TestNoGlobPassesOnAKeyThatSteersTraffic(t *testing.T) {
	everything, err := policy.ParseGlob("*")
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range []string{
		"service.cilium.io/global", "io.cilium/global-service", "io.cilium.nodeipam/match-node-labels",
		kubeVIPAddressKey, "kube-vip.io/egress",
	} {
		b := newBook()
		b.Policy.Services.AllowedAnnotations = []policy.Glob{everything}
		plan := b.plan(b.add("web", annotated(key, "x")))
		check(t, key+" on the twin", plan.Twin.Annotations[key], "")
		check(t, "withheld", plan.Withheld, []string{key})
	}
}
