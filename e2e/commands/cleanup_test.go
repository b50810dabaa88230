package commands

import (
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const cleanupFinalizer = "service.kubernetes.io/load-balancer-cleanup"

func (f fleet) hasLeases(want bool) lab.Check {
	return func() error {
		var leases coordinationv1.LeaseList
		if err := f.Lab.Infra.List(f.Context(), &leases); err != nil {
			return err
		}
		isOwn := func(l coordinationv1.Lease) bool { return strings.HasPrefix(l.Name, f.Instance+"-") }
		return lab.Equal("has Leases", slices.ContainsFunc(leases.Items, isOwn), want)
	}
}

func hasFinalizers(service *lab.Service, want ...string) lab.Check {
	return service.Has(func(s *corev1.Service) error { return lab.Equal("finalizers", s.Finalizers, want) })
}

func TestCleanupLeavesNoLeaseAndNoFinalizer(t *testing.T) {
	f := newFleet(t)
	tenant, lost := f.NewTenant(1), f.NewTenant(1)
	web := tenant.NewService("web",
		func(s *corev1.Service) { s.Finalizers = []string{"example.com/dns"} }).RunOn(tenant.VMs...)
	others := tenant.NewService("others", func(s *corev1.Service) {
		s.Spec.LoadBalancerClass, s.Finalizers = new("example.com/other"), []string{cleanupFinalizer}
	})
	blog := lost.NewService("blog").RunOn(lost.VMs...)
	replica := f.Run()
	f.Eventually(web.HasAddress, blog.HasAddress, web.RoutesTo(tenant.VMs...), f.says("status", 0, "2 tenants"))
	stopKCCM(tenant) // a Lease that nobody renews must not keep the finalizer
	uninterrupted := web.Uninterrupted()

	f.expect("cleanup --dry-run", 0, "Would clean 2 Services", "2 reports", "Would keep 2 twins")
	f.expect("cleanup --timeout=5s", 1, "kvfleet still runs as "+replica.ID)
	f.expect("cleanup --instance=other", 1, "no kvfleet found")
	f.Must(hasFinalizers(blog, cleanupFinalizer)())
	replica.Stop()
	lost.Proxy.Down()
	f.expect("cleanup", 2, "Cleaned 1 Service", "Skipped "+lost.ID(), "The Leases and twins stay")
	f.expect("cleanup --delete-twins", 2, "Kept 2 twins")
	f.Must(lab.All(f.hasLeases(true), f.reportSays(lost, "True"), web.HasAddress)())
	lost.Proxy.Up()
	f.expect("cleanup", 0, "Kept 2 twins")
	f.Must(lab.All(f.hasLeases(false), f.noReport(tenant), f.noReport(lost), hasFinalizers(web, "example.com/dns"),
		hasFinalizers(blog), hasFinalizers(others, cleanupFinalizer),
		web.HasCondition("kvfleet.io/Ready", ""), web.HasAddress, uninterrupted)())

	// A new installation finds the twins as they were.
	replica = f.Run()
	f.Eventually(hasFinalizers(blog, cleanupFinalizer), web.HasCondition("kvfleet.io/Ready", "Served"),
		f.says("status", 0, "2 tenants"))
	f.Must(uninterrupted())
	replica.Stop()
	f.expect("cleanup --delete-twins", 0, "Deleted 2 twins")
	f.Eventually(web.NoTwin, blog.NoTwin, hasFinalizers(blog), f.hasLeases(false),
		web.Has(func(s *corev1.Service) error { return lab.Equal("addresses", len(lab.Addresses(s)), 0) }))
}
