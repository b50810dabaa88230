package scenarios

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// launched gives each VM the launcher Pod that a selector needs.
func (s *scene) launched() *scene {
	s.T.Helper()
	for _, vm := range s.vms {
		vm.CreateLauncherPod()
	}
	return s
}

func newSelectorScene(t *testing.T, edits ...func(*corev1.Service)) *scene {
	t.Helper()
	s := newScene(t, edits...)
	if !s.Lab.HasControllers {
		t.Skip("a selector needs kube-controller-manager")
	}
	return s.launched()
}

// settles requires the checks to come to hold, and to go on holding.
func (s *scene) settles(checks ...lab.Check) {
	s.T.Helper()
	s.Eventually(func() error { return lab.Steady(quiet, checks...) })
}

func TestSelectorGivesWayToSlicesAndBackInASafeOrder(t *testing.T) {
	const bySelector = "defaults: {endpoints: {cluster: Selector}}\n"
	s := newSelectorScene(t, lab.ClusterPolicy)
	config := s.MountConfig(bySelector)
	s.Run(config.Flag())
	selected := lab.All(twinSelector(s.web, s.tenant.Workers()),
		managedOnlyBy(s.web, "endpointslice-controller.k8s.io"))
	s.Eventually(s.web.HasAddress, selected, s.web.RoutesTo(s.vms...))
	uninterrupted, leadTo := s.web.Uninterrupted(), s.web.WatchSliceWrites()

	config.Set("")
	s.settles(twinSelector(s.web, nil), managedOnlyBy(s.web, "kvfleet.io"), s.web.RoutesTo(s.vms...), leadTo(s.vms...))
	config.Set(bySelector)
	s.settles(selected, s.web.RoutesTo(s.vms...), leadTo(s.vms...))
	s.Must(uninterrupted())
}

func TestTakeoverWritesSlicesInASafeOrder(t *testing.T) {
	for name, leaveTwin := range map[string]func(*scene){
		"from a selector": func(s *scene) { s.web.KCCMTwin(s.tenant.SelectWorkers) },
		"from two slices": func(s *scene) {
			twin := s.web.KCCMTwin()
			s.web.KCCMSlice(twin, s.vms[0], s.vms[2])
			s.web.KCCMSlice(twin, s.vms[1])
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSelectorScene(t)
			leaveTwin(s)
			s.Eventually(s.web.RoutesTo(s.vms...))
			uninterrupted, leadTo := s.web.Uninterrupted(), s.web.WatchSliceWrites()
			kccmStopped(s.tenant)
			optIn(s.tenant)
			s.serve().settles(managedOnlyBy(s.web, "kvfleet.io"), endpointsObjectHas(s.web, s.vms[:2]...))
			if len(slicesOf(s.web)) == 1 {
				s.Eventually(leadTo(s.vms[:2]...))
			}
			s.movePods(s.vms[1])
			s.Eventually(leadTo(s.vms[1]), uninterrupted)
		})
	}
}

func TestEndpointsObjectFollowsTheSlicesAndNeverDelaysThem(t *testing.T) {
	s := newScene(t).serve()
	s.Eventually(endpointsObjectHas(s.web, s.vms[:2]...))
	s.vms[0].Pause()
	s.Eventually(endpointsObjectHas(s.web, s.vms[1]))

	release := make(chan struct{})
	s.Infra.Inject(lab.Stall(release).When(func(r lab.Request) bool {
		return r.Resource == "endpoints" && r.IsWrite()
	}))
	s.movePods(s.vms[2])
	s.movePods(s.vms[1])
	s.movePods(s.vms[2])
	close(release)
	s.Eventually(endpointsObjectHas(s.web, s.vms[2]), sliceManagers(s.web, "kvfleet.io"))
}

// managedOnlyBy holds when the twin has slices, and all of them have this manager.
func managedOnlyBy(service *lab.Service, manager string) lab.Check {
	return func() error {
		var managers []string
		for _, slice := range slicesOf(service) {
			managers = append(managers, slice.Labels[discoveryv1.LabelManagedBy])
		}
		return lab.Equal("managers of the slices", slices.Compact(managers), []string{manager})
	}
}

// endpointsObjectHas holds when the twin's Endpoints object sends to exactly these VMs, and is not mirrored.
//
//nolint:staticcheck // some data planes read only the deprecated object
func endpointsObjectHas(service *lab.Service, vms ...*lab.VM) lab.Check {
	infra := service.Tenant.Fleet.Lab.Infra
	return lab.Has(infra, service.Tenant.VMNamespace, service.TwinName(), func(object *corev1.Endpoints) error {
		var got, want []string
		for _, subset := range object.Subsets {
			for _, address := range subset.Addresses {
				got = append(got,
					fmt.Sprint(address.IP, ":", subset.Ports[0].Port, " on ", ptr.Deref(address.NodeName, "")))
			}
		}
		for _, vm := range vms {
			want = append(want, fmt.Sprint(vm.IPv4, ":", service.Spec.Ports[0].NodePort, " on ", vm.Host))
		}
		slices.Sort(got)
		slices.Sort(want)
		return errors.Join(
			lab.Equal("ready addresses of the Endpoints object", got, want),
			lab.Equal("its label that skips mirroring", object.Labels[discoveryv1.LabelSkipMirror], "true"))
	})
}
