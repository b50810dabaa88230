//go:build cilium

package cilium

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func forcedLabels(labels string) string { return "services: {labels: {" + labels + "}}" }

func TestParkedTwinKeepsTheAddressOfAPoolThatSelectsByLabel(t *testing.T) {
	s := newSceneWithoutPool(t)
	s.addPool("public")
	s.setPolicy(forcedLabels(poolLabel + ": public"))
	web := s.tenant.NewService("web").RunOn(s.vms[0])
	s.run()
	address, front := s.address(web), s.frontend(web)
	s.Eventually(shows(web, address), front.local(s.vms[0]))

	web.Delete()
	s.settles(web.Gone, front.local(), web.TwinHas(func(twin *corev1.Service) error {
		return lab.Equal("addresses of the parked twin", lab.Addresses(twin), []string{address})
	}))
	if next := s.address(s.tenant.NewService("next")); next == address {
		t.Fatalf("the next Service got the parked address %s", address)
	}

	front.service = s.tenant.NewService("web").RunOn(s.vms[1])
	s.settles(shows(front.service, address), front.local(s.vms[1]))
}

func TestMistypedPoolLabelTakesNoAddress(t *testing.T) {
	s := newSceneWithoutPool(t)
	s.addPool("public")
	s.setPolicy(forcedLabels(poolLabel + ": public"))
	web := s.tenant.NewService("web").RunOn(s.vms[0])
	s.run()
	address, front := s.address(web), s.frontend(web)
	s.Eventually(front.local(s.vms[0]))
	front.neverDark(hostsOf(s.vms[0]))

	s.setPolicy(forcedLabels(poolLabel + ": pubilc, example.com/billed-to: shop"))
	isBilled := web.TwinHas(func(twin *corev1.Service) error {
		return lab.Equal("the label that no pool reads", twin.Labels["example.com/billed-to"], "shop")
	})
	s.settles(isBilled, web.HasCondition(degraded, "PlacementKept"), shows(web, address))

	later := s.tenant.NewService("later").RunOn(s.vms[0])
	s.Eventually(later.HasCondition(ready, "AllocationFailed"))
	s.setPolicy(forcedLabels(poolLabel + ": public"))
	s.Eventually(later.HasAddress, web.HasCondition(degraded, ""), shows(web, address))
}

func TestMetalLBsPoolKeyIsRefused(t *testing.T) {
	s := newScene(t)
	s.setPolicy("services: {allowedPools: [private]}")
	web := s.tenant.NewService("web", annotated("metallb.io/address-pool", "private")).RunOn(s.vms[0])
	s.run()
	s.settles(web.HasCondition(ready, "PoolNotSupported"), web.NoTwin, shows(web))
}

func TestRequestedAddressIsGivenWhicheverKeyAsksForIt(t *testing.T) {
	s := newSceneWithoutPool(t)
	prefix := s.addPool("")
	s.setPolicy(fmt.Sprintf("services: {allowedAddresses: [%s0/24]}", prefix))
	s.run()
	for i, key := range []string{"lbipam.cilium.io/ips", "metallb.io/loadBalancerIPs"} {
		address := fmt.Sprint(prefix, 100+i)
		web := s.tenant.NewService(fmt.Sprint("web-", i), annotated(key, address)).RunOn(s.vms[0])
		s.Eventually(shows(web, address), web.HasCondition(ready, "Served"), web.HasCondition(degraded, ""))
	}
}

func TestMissingIPv6PoolIsReported(t *testing.T) {
	s := newScene(t)
	web := s.tenant.NewService("web", func(service *corev1.Service) {
		service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	}).RunOn(s.vms[0])
	s.run()
	s.Eventually(shows(web, s.address(web)), web.HasCondition(degraded, "AllocationFailed"),
		web.HasEvent("AllocationFailed", "CiliumLoadBalancerIPPool"))
	s.command(2, "explain", s.tenant.ID(), web.Namespace+"/"+web.Name)
}

// Cilium shares no address between Local Services that have no selector.
func TestSharedAddressStays(t *testing.T) {
	for name, c := range map[string]struct {
		policy string
		start  func(*corev1.Service)
		change func(*scene, *lab.Service)
	}{
		"when forceClusterPolicy is turned off": {
			"services: {forceClusterPolicy: true}", localPolicy, func(s *scene, _ *lab.Service) { s.setPolicy("") },
		},
		"when a Service changes to Local": {
			"", lab.ClusterPolicy, func(_ *scene, service *lab.Service) { service.Edit(localPolicy) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.setPolicy(c.policy)
			sharesAt := func(port int32) *lab.Service {
				edit := func(service *corev1.Service) {
					service.Spec.Ports[0].Port, service.Spec.Selector = port, map[string]string{"app": "shop"}
				}
				key := annotated("lbipam.cilium.io/sharing-key", "shop")
				return s.tenant.NewService(fmt.Sprint("port-", port), c.start, key, edit).RunOn(s.vms...)
			}
			first, second := sharesAt(80), sharesAt(443)
			s.run()
			address, firstFront, secondFront := s.address(first), s.frontend(first), s.frontend(second)
			served := lab.All(shows(first, address), shows(second, address),
				firstFront.everywhere(s.vms...), secondFront.everywhere(s.vms...))
			s.Eventually(served)
			firstFront.neverDark(allHosts())
			secondFront.neverDark(allHosts())

			c.change(s, second)
			s.settles(second.HasCondition(degraded, "PlacementKept"), served)
		})
	}
}

func TestGlobLetsNoKeyOfCiliumThrough(t *testing.T) {
	s := newScene(t)
	s.setPolicy(`services: {allowedAnnotations: ["*"]}`)
	web := s.tenant.NewService("web", func(service *corev1.Service) {
		service.Annotations = map[string]string{
			"example.com/note": "copied", "io.cilium.nodeipam/match-node-labels": "a=b",
			// On the twin, this would leave the address without a frontend.
			"service.cilium.io/type": "ClusterIP",
		}
	}).RunOn(s.vms[0])
	s.run()
	s.Eventually(s.frontend(web).local(s.vms[0]), web.TwinHas(func(twin *corev1.Service) error {
		for key := range twin.Annotations {
			if strings.Contains(key, "cilium") {
				return fmt.Errorf("the twin has the annotation %s", key)
			}
		}
		return lab.Equal("the harmless annotation", twin.Annotations["example.com/note"], "copied")
	}))
}
