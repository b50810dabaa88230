package scenarios

import (
	"net/http"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func isSliceWrite(r lab.Request) bool { return r.IsWrite() && r.Resource == "endpointslices" }

// stallSliceWrites holds kvfleet's writes of slices until resume is called or the test ends.
func (s *scene) stallSliceWrites(t *testing.T) (resume func()) {
	resumed := make(chan struct{})
	resume = sync.OnceFunc(func() { close(resumed) })
	t.Cleanup(resume)
	s.Infra.Inject(lab.Stall(resumed).When(isSliceWrite))
	return resume
}

func TestFinalizerIsLiftedWhenTheTwinIsInheritedWhileItsSlicesAreBeingRemoved(t *testing.T) {
	named := annotated(addressName, "front")
	s := newScene(t, named)
	s.serve(retaining(s.Fleet, "")).Eventually(finalizers(s.web, finalizer))
	resume := s.stallSliceWrites(t)
	s.Infra.ResetRequests()
	s.web.Delete()
	s.Eventually(twinLabel(s.web, "kvfleet.io/parked", "true"), tried(s.Infra, 1, "update endpointslices"))
	s.Consistently(quiet, finalizers(s.web, finalizer))

	heir := s.tenant.NewService("web-v2", named).Inherits(s.web).RunOn(s.vms[2])
	s.Within(prompt, heir.HasAddress, s.web.Gone)
	resume()
	s.Eventually(heir.RoutesTo(s.vms[2]), s.infraServices(1))
}

func TestSliceWriteThatHangsWithholdsNeitherAddressNorFinalizer(t *testing.T) {
	s := newScene(t, lab.Unallocated)
	resume := s.stallSliceWrites(t)
	s.Run()
	s.Eventually(tried(s.Infra, 1, "create endpointslices"))
	s.web.Allocate()
	s.Within(prompt, s.web.HasAddress, finalizers(s.web, finalizer), s.web.RoutesTo())
	resume()
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))
}

func TestRefusedFinalizerDoesNotWithholdTheAddress(t *testing.T) {
	s := newScene(t)
	s.tenant.Proxy.Inject(lab.Status(http.StatusForbidden).On("patch", "services"))
	s.serve().Eventually(tried(s.tenant.Proxy, 1, "patch services"), finalizers(s.web))
	s.tenant.Proxy.Up()
	s.Eventually(finalizers(s.web, finalizer))
}

func TestFinalizerThatKeepsBeingUndoneDoesNotWithholdTheAddress(t *testing.T) {
	s := newScene(t, lab.Unallocated)
	s.Run()
	for range 3 {
		s.Eventually(finalizers(s.web, finalizer))
		s.web.Edit(func(service *corev1.Service) { service.Finalizers = nil })
	}
	s.Eventually(s.web.HasEvent("Contested", "on this Service"), s.web.RoutesTo(s.vms[:2]...))
	s.web.Allocate()
	s.Within(prompt, s.web.HasAddress, finalizers(s.web))
}

// The scene's VMs have no launcher Pods.
func TestEditedHostInASliceIsRepairedWhereNoLauncherIsKnown(t *testing.T) {
	s := newScene(t).serve()
	slice := slicesOf(s.web)[0]
	lab.Edit(s.Fleet, s.Lab.Infra, slice.Namespace, slice.Name, func(slice *discoveryv1.EndpointSlice) {
		slice.Endpoints[0].NodeName = new("edited")
	})
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))
}
