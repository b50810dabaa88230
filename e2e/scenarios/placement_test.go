package scenarios

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	pool       = "metallb.io/address-pool"
	sharingKey = "metallb.io/allow-shared-ip"
)

func requestIP(ip string) func(*corev1.Service) {
	return func(service *corev1.Service) { service.Spec.LoadBalancerIP = ip }
}

func requestedIP(service *lab.Service, want string) lab.Check {
	return service.TwinHas(
		func(twin *corev1.Service) error { return lab.Equal("loadBalancerIP", twin.Spec.LoadBalancerIP, want) },
	)
}

func TestRequestedAddressPassesOnlyIfListed(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1)
	f.Run(defaults(f, "services: {allowedAddresses: [203.0.113.0/28]}"))
	f.Eventually(
		refused(tenant.NewService("field-refused", requestIP("203.0.113.99")), "AddressNotAllowed", "203.0.113.99"),
	)
	for i, key := range []string{
		"metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs",
		"lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips",
	} {
		service := tenant.NewService(fmt.Sprint("web-", i), annotated(key, "203.0.113.1,203.0.113.99"))
		f.Eventually(refused(service, "AddressNotAllowed", "203.0.113.99"))
		service.Edit(annotated(key, "203.0.113.1"))
		f.Eventually(twinAnnotation(service, key, "203.0.113.1"), service.HasCondition(ready, "Served"))
	}
}

func TestListedAddressSurvivesRecreation(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1)
	f.Run(defaults(f, "services: {allowedAddresses: [203.0.113.5], retainFor: 0s}"))
	for range 2 {
		web := tenant.NewService("web", requestIP("203.0.113.5"))
		f.Eventually(web.Has(func(service *corev1.Service) error {
			return lab.Equal("addresses", lab.Addresses(service), []string{"203.0.113.5"})
		}))
		web.Delete()
		f.Eventually(web.Gone, web.NoTwin)
	}
}

func TestPoolIsTheDefaultOrAListedOne(t *testing.T) {
	s := newScene(t)
	s.serve(
		defaults(
			s.Fleet,
			`services: {annotations: {metallb.io/address-pool: "{{.Namespace}}"}, allowedPools: [public]}`,
		),
	)
	s.Eventually(
		twinAnnotation(s.web, pool, s.Namespace),
		twinAnnotation(s.tenant.NewService("listed", annotated(pool, "public")), pool, "public"),
		refused(s.tenant.NewService("unlisted", annotated(pool, "private")), "PoolNotAllowed", "private"),
		refused(
			s.tenant.NewService("old-key", annotated("metallb.universe.tf/address-pool", "private")),
			"PoolNotAllowed",
			"private",
		),
	)
}

func TestRefusedEditLeavesAServedServiceWorking(t *testing.T) {
	s := newScene(t).serve()
	uninterrupted := s.web.Uninterrupted()
	s.web.Edit(requestIP("203.0.113.99"))
	s.Eventually(s.web.HasCondition(degraded, "AddressNotAllowed"), s.web.HasEvent("AddressNotAllowed", "203.0.113.99"))
	s.movePods(s.vms[2])
	s.Must(lab.All(requestedIP(s.web, ""), s.web.HasAddress, s.web.HasCondition(ready, "Served"), uninterrupted)())

	s.web.Edit(requestIP(""))
	s.Eventually(s.web.HasCondition(degraded, ""))
}

func TestChangeOfPolicyMovesNoAddressButTheTenantsEditDoes(t *testing.T) {
	s := newScene(t)
	static := s.tenant.NewService("static", requestIP("203.0.113.5")).RunOn(s.vms[0])
	s.serve(
		defaults(s.Fleet, "services: {annotations: {metallb.io/address-pool: old}, allowedAddresses: [203.0.113.5]}"),
	)
	s.Eventually(static.HasAddress)

	s.restart(defaults(s.Fleet, "services: {annotations: {metallb.io/address-pool: new}, allowedPools: [public]}"))
	s.Eventually(
		s.web.HasCondition(degraded, "PlacementKept"),
		static.HasCondition(degraded, ""),
	) // it has that address
	s.Eventually(
		twinAnnotation(s.web, pool, "old"),
		requestedIP(static, "203.0.113.5"),
		twinAnnotation(s.tenant.NewService("later"), pool, "new"),
	)

	s.web.Edit(annotated(pool, "public"))
	s.Eventually(twinAnnotation(s.web, pool, "public"), s.web.HasCondition(degraded, ""))
}

func TestSharingKeysArePrivateToTheTenantAndForLocalToTheSelector(t *testing.T) {
	f := newFleet(t)
	tenant, neighbour := f.NewTenant(
		1,
	), f.BuildTenant(
		lab.TenantOptions{VMs: 1, Server: f.Lab.Tenants[1]},
	).AnnounceByCluster()
	f.Run()
	keyOf := func(owner *lab.Tenant, annotation, value string, edit func(*corev1.Service)) string {
		service := owner.NewService(f.Lab.Unique("web"), annotated(annotation, value), edit)
		f.Eventually(service.HasAddress)
		key := twinOf(service).Annotations[annotation]
		if key == "" || key == value {
			t.Fatalf("%s=%s reached the twin as %q", annotation, value, key)
		}
		return key
	}
	selecting := func(app string) func(*corev1.Service) {
		return func(service *corev1.Service) { service.Spec.Selector = map[string]string{"app": app} }
	}
	cluster, local := keyOf(
		tenant,
		sharingKey,
		"a",
		lab.ClusterPolicy,
	), keyOf(
		tenant,
		sharingKey,
		"a",
		selecting("dns"),
	)
	for _, pair := range []struct {
		name       string
		one, other string
		share      bool
	}{
		{"one tenant", cluster, keyOf(tenant, sharingKey, "a", lab.ClusterPolicy), true},
		{"another key", cluster, keyOf(tenant, sharingKey, "b", lab.ClusterPolicy), false},
		{"another tenant", cluster, keyOf(neighbour, sharingKey, "a", lab.ClusterPolicy), false},
		{
			"another tenant that knows the private key",
			cluster, keyOf(neighbour, sharingKey, cluster, lab.ClusterPolicy), false,
		},
		{"Local with one selector", local, keyOf(tenant, sharingKey, "a", selecting("dns")), true},
		{"Local with another selector", local, keyOf(tenant, sharingKey, "a", selecting("web")), false},
	} {
		f.Must(lab.Equal("sharing with "+pair.name, pair.one == pair.other, pair.share))
	}
	for _, annotation := range []string{
		"metallb.universe.tf/allow-shared-ip", "lbipam.cilium.io/sharing-key", "io.cilium/lb-ipam-sharing-key",
	} {
		f.Must(
			lab.Equal(
				annotation+" is shared across tenants",
				keyOf(
					tenant,
					annotation,
					"a",
					lab.ClusterPolicy,
				) == keyOf(
					neighbour,
					annotation,
					"a",
					lab.ClusterPolicy,
				),
				false,
			),
		)
	}
}
