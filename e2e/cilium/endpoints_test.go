//go:build cilium

package cilium

import (
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const selectWorkers = "endpoints: {cluster: Selector}"

func TestTrafficPolicyChanges(t *testing.T) {
	s := newScene(t)
	web := s.tenant.NewService("web").RunOn(s.vms[:2]...)
	s.run()
	front := s.frontend(web)
	s.Eventually(front.local(s.vms[:2]...))
	front.neverDark(hostsOf(s.vms[:2]...))

	web.Edit(lab.ClusterPolicy)
	s.settles(managed(web, byKvfleet), front.everywhere(s.vms...))
	web.Edit(localPolicy)
	s.settles(managed(web, byKvfleet), front.local(s.vms[:2]...))
}

// A twin's first selector gets a new slice from Kubernetes. After that, this slice changes hands in place.
func TestTrafficPolicyChangesWhereClusterTwinsHaveASelector(t *testing.T) {
	s := newScene(t)
	s.setPolicy(selectWorkers)
	web := s.tenant.NewService("web").RunOn(s.vms[:2]...)
	s.run()
	front := s.frontend(web)
	s.Eventually(front.local(s.vms[:2]...))
	front.brieflyDark(hostsOf(s.vms[:2]...))
	selected := lab.All(managed(web, bySelector), front.everywhere(s.vms...))
	web.Edit(lab.ClusterPolicy)
	s.settles(selected)

	front.neverDark(hostsOf(s.vms[:2]...))
	web.Edit(localPolicy)
	s.settles(managed(web, byKvfleet), front.local(s.vms[:2]...))
	web.Edit(lab.ClusterPolicy)
	s.settles(selected)
}

func TestClusterEndpointsChangeBetweenNodesAndSelector(t *testing.T) {
	s := newScene(t)
	api := s.tenant.NewService("api", lab.ClusterPolicy).RunOn(s.vms[0])
	s.run()
	front := s.frontend(api)
	s.Eventually(front.everywhere(s.vms...))
	front.brieflyDark(allHosts())
	selected := lab.All(managed(api, bySelector), front.everywhere(s.vms...))
	s.setPolicy(selectWorkers)
	s.settles(selected)

	front.neverDark(allHosts())
	s.setPolicy("endpoints: {cluster: Nodes}")
	s.settles(managed(api, byKvfleet), front.everywhere(s.vms...))
	s.setPolicy(selectWorkers)
	s.settles(selected)
}

func TestForcedClusterPolicyIsTurnedOnAndOff(t *testing.T) {
	s := newScene(t)
	web := s.tenant.NewService("web").RunOn(s.vms[:2]...)
	s.run()
	front := s.frontend(web)
	s.Eventually(front.local(s.vms[:2]...))
	front.neverDark(hostsOf(s.vms[:2]...))

	s.setPolicy("services: {forceClusterPolicy: true}")
	s.settles(front.everywhere(s.vms[:2]...))
	s.setPolicy("")
	s.settles(front.local(s.vms[:2]...))
}

// VMs share a slice if their pods have the same ports, so a VM whose pod loses a port moves to another.
func TestEndpointMovesBetweenSlices(t *testing.T) {
	s := newScene(t)
	web := s.tenant.NewService("web", func(service *corev1.Service) {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: "admin", Port: 81})
	}).RunOn(s.vms...)
	s.run()
	front := s.frontend(web)
	s.Eventually(sliceSizes(web, 3), front.local(s.vms...))
	front.neverDark(hostsOf(s.vms[0]))
	front.brieflyDark(hostsOf(s.vms[1:]...))

	// Each VM always has a pod with the first port, so that only the move could take its backend away.
	withOnePort := web.Slice("other", corev1.IPv4Protocol, s.vms[1].ReadyPod(), s.vms[2].ReadyPod())
	withOnePort.Ports = withOnePort.Ports[:1]
	web.PutSlice(withOnePort)

	t.Log("A VM moves to a new slice")
	web.RunOn(s.vms[:2]...)
	s.settles(sliceSizes(web, 1, 2), front.local(s.vms...))
	t.Log("Another moves to that slice")
	web.RunOn(s.vms[0])
	s.settles(sliceSizes(web, 2, 1), front.local(s.vms...))
	t.Log("It moves back")
	web.RunOn(s.vms[:2]...)
	s.settles(sliceSizes(web, 1, 2), front.local(s.vms...))
}

// sliceSizes holds when the twin's slices have these numbers of endpoints, from the fewest ports to the most.
func sliceSizes(service *lab.Service, want ...int) lab.Check {
	return func() error {
		found, err := service.TwinSlices()
		slices.SortFunc(found, func(a, b discoveryv1.EndpointSlice) int { return len(a.Ports) - len(b.Ports) })
		var sizes []int
		for _, slice := range found {
			sizes = append(sizes, len(slice.Endpoints))
		}
		return errors.Join(err, lab.Equal("endpoints in each slice", sizes, want))
	}
}
