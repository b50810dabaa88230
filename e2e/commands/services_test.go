package commands

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestServicesShowsWhatIsDarkAndWhatADrainTouches(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(2)
	first, second := tenant.VMs[0], tenant.VMs[1]
	web, api := tenant.NewService("web").RunOn(first), tenant.NewService("api").RunOn(first, second)
	replica := f.Run()
	f.expect("status --wait "+tenant.ID(), 0, "engaged")
	f.Eventually(web.HasAddress, api.HasAddress, f.says("services --problems", 0, "0 Services with a problem"))
	twin, err := web.Twin()
	f.Must(err)
	row := fmt.Sprintf("%s %s/web Local %s 1 %s", tenant.ID(), web.Namespace, lab.Addresses(twin)[0], first.Host)
	f.expect("services", 0, row, "2 Services, 0 with a problem")
	f.expect("services --host "+first.Host, 0, row+" only host",
		"2 Services on "+first.Host+", 1 with no ready endpoint elsewhere")
	f.expect("services --host "+second.Host, 0, "/api", "1 Service on "+second.Host+", 0 with")
	f.expect("services --host hots-1", 1, "the infra cluster has no node hots-1")
	f.expect("services "+tenant.ID(), 0, row, "2 Services")
	f.expect("services "+tenant.ID()+"x", 1, "has no report and no load balancer")
	f.expect("services -n default", 0, "0 Services")

	tenant.NewService("refused", func(s *corev1.Service) { s.Spec.LoadBalancerIP = "192.0.2.7" })
	tenant.NewService("idle")
	first.Delete() // a removed worker is no problem for a Service that has another
	f.Eventually(f.says("services --problems", 2, "/refused - <none> 0 <none> AddressNotAllowed", "NoEndpoints",
		"3 Services with a problem"),
		replica.Reports(1, "kvfleet_services_without_endpoints", "pods=ready"), replica.Reports(1,
			"kvfleet_services_without_endpoints", "pods=none"))
	f.expect("services", 0, "3 Services, 2 with a problem")
	got := decode[struct {
		Services []struct {
			Service  string
			ReadyVMs int
			Hosts    []string
			Problems []struct{ Reason string }
		}
	}](f, "services -o json --host "+second.Host)
	f.Must(lab.Equal[any]("JSON", got.Services,
		fmt.Sprintf("[{%s/api 1 [%s] []}]", api.Namespace, second.Host)))
}
