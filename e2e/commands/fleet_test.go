package commands

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestAFleetMovesWhereItIsSafe(t *testing.T) {
	f := newFleet(t)
	risky, neighbour := f.tenantOfKCCM().AnnounceByCluster(), f.tenantOfKCCM().AnnounceBySecret()
	safe := f.BuildTenant(lab.TenantOptions{Namespace: f.NewNamespace(), VMs: 1}).AnnounceByCluster()
	stopKCCM(safe)
	web := f.twinOfKCCM(safe.NewService("web").RunOn(safe.VMs...), safe.VMs...)
	guarded := risky.NewService("guarded",
		func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"} })
	f.twinOfKCCM(guarded.RunOn(risky.VMs[0]), risky.VMs[0])
	f.expect("takeover -A", 1, "no kvfleet found") // or it would take the tenants of every installation
	f.Run()
	f.expect("status --wait", 0, "3 tenants")

	f.expect("plan -A", 2, risky.ID()+" Service "+guarded.Namespace+"/guarded SourceRangesEnforced",
		"3 tenants: 2 safe, 1 with a risk, 0 skipped")
	f.expect("plan --all -n "+safe.Namespace, 0, "1 tenant: 1 safe")
	f.expect("takeover -A --if-safe --wait", 2, safe.ID()+" is served",
		risky.ID()+" its plan has the risks SourceRangesEnforced",
		neighbour.ID()+" the tenants of a namespace are taken over together",
		"3 tenants: 1 served, 0 waiting, 2 skipped")
	f.expect("status", 0, risky.ID()+" standby NotOptedIn", neighbour.ID()+" standby NotOptedIn")

	neighbour.Proxy.Down()
	f.expect("plan -A", 1, "3 tenants: 1 safe, 1 with a risk, 1 skipped", "1 tenant could not be planned")
	neighbour.Proxy.Up()
	got := decode[struct {
		Summary struct{ Tenants, Twins int }
	}](f, "handback -A -o json")
	f.Must(lab.Equal[any]("summary", got.Summary, "{3 2}"))
	f.Must(leftTo(lab.KCCMManager, web)())
}
