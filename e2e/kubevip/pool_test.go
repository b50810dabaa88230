//go:build kubevip

package kubevip

import "testing"

func TestReasonForAnExhaustedPoolReachesTheTenant(t *testing.T) {
	s := newScene(t, 1)
	first := newService(s.neighbour, "first", annotated("kvfleet.io/retain", "false"))
	s.Eventually(servedAt(first, s.pool[0]))

	web := newService(s.tenant, "web")
	s.Eventually(
		web.HasCondition(ready, "AllocationFailed"),
		web.HasEvent("AllocationFailed", "no addresses available"),
	)

	first.Delete()
	s.Eventually(first.NoTwin, servedAt(web, s.pool[0]))
}

func TestParkedAddressIsKeptAndReturns(t *testing.T) {
	s := newScene(t, 2)
	web := newService(s.tenant, "web")
	s.Eventually(servedAt(web, s.pool[0]))
	s.park(web)
	s.Eventually(servedAt(newService(s.neighbour, "next"), s.pool[1]))

	again := newService(s.tenant, "web").Inherits(web)
	s.Eventually(servedAt(again, s.pool[0]), again.RoutesTo(s.tenant.VMs...), again.HasEvent("AddressReturned", ""))
}

func TestParkedAddressGivesWayOnlyToItsOwnTenant(t *testing.T) {
	s := newScene(t, 1)
	web := newService(s.tenant, "web")
	s.Eventually(servedAt(web, s.pool[0]))
	s.park(web)

	stranger := newService(s.neighbour, "stranger")
	s.Eventually(stranger.HasCondition(ready, "AllocationFailed"))
	s.Consistently(quiet, web.Parked)
	stranger.Delete()
	s.Eventually(stranger.NoTwin)

	s.Eventually(servedAt(newService(s.tenant, "api"), s.pool[0]), web.NoTwin)
}
