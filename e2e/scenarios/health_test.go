package scenarios

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// pastSilence is how long something must hold to outlast the 3 s after which a guest counts as silent.
const pastSilence = 5 * time.Second

// guestScene is a scene whose three guests answer health checks.
type guestScene struct {
	*scene
	guests []*lab.Guest
}

func newGuestScene(t *testing.T) *guestScene {
	t.Helper()
	lab.SkipWithoutGuests(t)
	s := &guestScene{scene: newScene(t).launched()}
	for _, vm := range s.vms {
		s.guests = append(s.guests, vm.Boot(s.web))
	}
	s.guests[0].SetLocalPods(s.web, 1)
	s.guests[1].SetLocalPods(s.web, 1)
	return s
}

// serve also waits until kvfleet has asked the two guests that have pods.
func (s *guestScene) serve(flags ...string) *guestScene {
	s.T.Helper()
	s.scene.serve(flags...)
	s.settles(s.guests[0].WasAsked, s.guests[1].WasAsked, s.web.RoutesTo(s.vms[:2]...))
	return s
}

func TestSilentGuestIsHeldAcrossARestartWithTheTenantDownUntilItAnswersAsBefore(t *testing.T) {
	s := newGuestScene(t).serve()
	uninterrupted, held := s.web.Uninterrupted(), s.holds(s.vms[:1], s.vms[1:2])
	s.tenant.Proxy.Down()
	s.guests[1].Freeze()
	s.Eventually(held)

	s.replica.Stop()
	s.guests[0].Requests.Store(0)
	s.Eventually(s.Run().HasTenants(1, "unreachable"), s.guests[0].WasAsked)
	s.Consistently(quiet, held)

	// A guest that reboots refuses connections long before it forwards any.
	s.guests[1].StopProxy()
	s.guests[1].Thaw()
	s.Consistently(pastSilence, held)
	s.guests[1].StartProxy()
	s.Eventually(s.web.RoutesTo(s.vms[:2]...), uninterrupted)
	for _, guest := range s.guests {
		s.Must(lab.Equal("connections to node ports", guest.NodePortConnections.Load(), 0))
	}
}

func TestNeitherARestartOfKubeProxyNorTheSilenceOfAllHoldsAGuest(t *testing.T) {
	s := newGuestScene(t).serve()
	s.guests[1].StopProxy()
	s.Consistently(pastSilence, s.web.RoutesTo(s.vms[:2]...))

	// That is what a replica sees when its own network fails.
	lab.FreezeTogether(s.guests...)
	s.Consistently(pastSilence, s.web.RoutesTo(s.vms[:2]...))
}

func TestFirstPodIsReadyExactlyWhenItsKubeProxyKnowsIt(t *testing.T) {
	for warmUp, heldFor := range map[string]time.Duration{"1h": 0, "3s": pastSilence} {
		t.Run("with a warm-up of "+warmUp, func(t *testing.T) {
			s := newGuestScene(t)
			s.serve(defaults(s.Fleet, "endpoints: {warmUp: "+warmUp+"}"))
			s.web.RunOn(s.vms...)
			s.Eventually(s.holds(s.vms[:2], s.vms[2:]), s.guests[2].WasAsked)
			s.Consistently(heldFor, s.holds(s.vms[:2], s.vms[2:]))
			s.guests[2].SetLocalPods(s.web, 1)
			s.Eventually(s.web.RoutesTo(s.vms...))
		})
	}
}

func TestGuestThatKvfleetCannotReachIsServedBesideOnesThatAnswer(t *testing.T) {
	s := newGuestScene(t)
	s.guests[2].Freeze()
	s.serve()
	s.Eventually(s.web.RunOn(s.vms...).RoutesTo(s.vms...))
	s.Consistently(pastSilence, s.web.RoutesTo(s.vms...))
}

func TestBadGuestsCostTheOthersNothing(t *testing.T) {
	s := newGuestScene(t)
	bad := s.NewTenant(4)
	badWeb := bad.NewService("web").RunOn(bad.VMs...)
	redirect := http.RedirectHandler(s.guests[2].URL(s.web.Spec.Ports[0].NodePort), http.StatusFound).ServeHTTP
	var asked []lab.Check
	for i, answer := range []http.HandlerFunc{lab.AnswerSlowly, lab.AnswerEndlessly, lab.AnswerGarbage, redirect} {
		guest := bad.VMs[i].Boot(badWeb)
		guest.AnswerWith(answer)
		asked = append(asked, guest.WasAsked)
	}
	s.serve(defaults(s.Fleet, "endpoints: {warmUp: 1h}")).Eventually(asked...)

	// With that warm-up, only a health check can make the third VM ready.
	s.guests[2].SetLocalPods(s.web, 1)
	s.Eventually(s.web.RunOn(s.vms...).RoutesTo(s.vms...))
	s.guests[0].Freeze()
	s.Eventually(s.holds(s.vms[1:], s.vms[:1]))

	s.Must(lab.Equal("redirects that were followed", s.guests[2].NodePortConnections.Load(), 0))
	shown := s.replica.Log() + conditionMessage(badWeb, ready) + conditionMessage(badWeb, degraded)
	s.Must(lacks("kvfleet", shown, lab.Garbage))
	routes, err := badWeb.Routes()
	s.Must(err)
	if !slices.ContainsFunc(routes, func(route lab.Route) bool { return route.State == lab.Ready }) {
		t.Errorf("the bad guests' own Service has no ready endpoint: %v", routes)
	}
}

// The guest flaps in its answers while it gains its first pod, and in its network afterwards.
func TestFlappingGuestCausesABoundedRateOfWrites(t *testing.T) {
	const flaps, leastTimeForAWrite = 40, 1500 * time.Millisecond
	s := newGuestScene(t).serve()
	flapping := s.guests[2]
	var answers atomic.Int64
	flapping.AnswerWith(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		if answers.Add(1)%2 == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	s.Eventually(s.web.RunOn(s.vms...).RoutesTo(s.vms...))

	s.Infra.ResetRequests()
	began, connections := time.Now(), flapping.Connections.Load()
	for range flaps {
		flapping.StopProxy()
		flapping.Freeze()
		time.Sleep(50 * time.Millisecond)
		flapping.Thaw()
		flapping.StartProxy()
		time.Sleep(50 * time.Millisecond)
	}
	s.Eventually(s.web.RoutesTo(s.vms...))

	// Both bounds grow with the time taken, so a busy machine cannot break them.
	took := time.Since(began)
	writes := s.Infra.Requests().Writes().Where(func(r lab.Request) bool { return r.Resource == "endpointslices" })
	s.Must(atMost("slice writes", len(writes), int(took/leastTimeForAWrite)))
	s.Must(atMost("connections", int(flapping.Connections.Load()-connections), int(10*took.Seconds())))
}

func atMost(what string, got, most int) error {
	if got > most {
		return fmt.Errorf("%s: got %d, want at most %d", what, got, most)
	}
	return nil
}

func TestHealthChecksCanBeTurnedOff(t *testing.T) {
	s := newGuestScene(t)
	s.scene.serve(defaults(s.Fleet, "endpoints: {healthChecks: false, warmUp: 1s}"))
	s.Eventually(s.web.RunOn(s.vms...).RoutesTo(s.vms...))
	s.restart("--health-checks=false")
	s.movePods(s.vms[0])
	s.Eventually(s.web.RunOn(s.vms...).RoutesTo(s.vms...))
	for _, guest := range s.guests {
		s.Must(lab.Equal("connections", guest.Connections.Load(), 0))
	}
}

func TestRestartedVMIsReadyOnceItsHealthCheckPasses(t *testing.T) {
	s := newGuestScene(t)
	s.serve(defaults(s.Fleet, "endpoints: {warmUp: 0s}"))
	s.vms[1].Restart()
	guest := s.vms[1].Boot(s.web)
	s.settles(guest.WasAsked, s.holds(s.vms[:1], s.vms[1:2]))
	guest.SetLocalPods(s.web, 1)
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))
}
