package health

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kvfleet/kvfleet/internal/model"
)

// guest is a server on loopback that counts its connections and requests.
type guest struct {
	*httptest.Server
	target                netip.AddrPort
	connections, requests atomic.Int32
	closed                atomic.Int32
}

func newGuest(t *testing.T, handler http.HandlerFunc) *guest {
	t.Helper()
	g := &guest{}
	g.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.requests.Add(1)
		handler(w, r)
	}))
	g.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			g.connections.Add(1)
		case http.StateClosed:
			g.closed.Add(1)
		default:
		}
	}
	g.Start()
	t.Cleanup(g.Close)
	g.target = netip.MustParseAddrPort(g.Listener.Addr().String())
	return g
}

func roomy() int64 { return 64 << 20 }

func healthy(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"healthy": true}`) }

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

func TestAnswers(t *testing.T) {
	elsewhere := newGuest(t, healthy)
	for name, test := range map[string]struct {
		handler http.HandlerFunc
		want    model.Answer
		open    bool
	}{
		"healthy": {healthy, model.OK, true},
		"no local pod": {func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}, model.Unavailable, true},
		"a redirect": {http.RedirectHandler(elsewhere.URL, http.StatusFound).ServeHTTP, model.Connected, true},
		"a long body": {func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, strings.Repeat("x", 1<<20))
		}, model.OK, false},
		"long headers": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Filler", strings.Repeat("x", 1<<20))
		}, model.Connected, false},
		"garbage": {func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = io.WriteString(conn, "\x00\xff\r\n")
				conn.Close()
			}
		}, model.Connected, false},
		"no reply": {hang, model.Connected, false},
	} {
		t.Run(name, func(t *testing.T) {
			c := &connection{target: newGuest(t, test.handler).target}
			defer c.close()
			// On a busy machine the first check may time out.
			eventually(t, "the expected answer", func() bool { return c.ask() == test.want })
			if c.isOpen() != test.open {
				t.Errorf("the connection is open: %v, want %v", c.isOpen(), test.open)
			}
		})
	}
	if followed := elsewhere.requests.Load(); followed > 0 {
		t.Errorf("a redirect was followed %d times", followed)
	}
}

func TestTwinsShareOneConnectionUntilTheLastLetsGo(t *testing.T) {
	g := newGuest(t, healthy)
	probe := model.Probe{Target: g.target}
	var woken atomic.Int32
	checker := NewChecker(t.Context(), roomy, func(string) { woken.Add(1) })
	checker.Set("first", []model.Probe{probe})
	eventually(t, "an answer", func() bool { return checker.Result(probe).Answer == model.OK && woken.Load() > 0 })
	connections := g.connections.Load()

	checker.Set("second", []model.Probe{probe})
	checker.Set("first", nil)
	if got := checker.Result(probe).Answer; got != model.OK || g.connections.Load() != connections {
		t.Errorf("got the answer %v on %d connections, want the same as before", got, g.connections.Load())
	}
	checker.Set("second", nil)
	eventually(t, "the connection is closed", func() bool { return g.closed.Load() == connections })
}

func TestATwinThatJoinsAProbeIsToldOfItsResult(t *testing.T) {
	probes := []model.Probe{{Target: newGuest(t, healthy).target}}
	var woken atomic.Int32
	checker := NewChecker(t.Context(), roomy, func(twin string) {
		if twin == "second" {
			woken.Add(1)
		}
	})
	checker.Set("first", probes)
	eventually(t, "an answer", func() bool { return checker.Result(probes[0]).Answer == model.OK })
	checker.Set("second", probes)
	checker.Set("second", probes)
	if woken.Load() != 1 {
		t.Errorf("it was woken %d times, want once", woken.Load())
	}
}

func TestAGuestThatFallsSilentHasTheOthersAsked(t *testing.T) {
	var frozen atomic.Bool
	freezing := newGuest(t, func(w http.ResponseWriter, r *http.Request) {
		if frozen.Load() {
			hang(w, r)
		}
	})
	silent := model.Probe{Target: freezing.target, Kind: model.Proxied}
	witness := model.Probe{Target: newGuest(t, healthy).target}
	checker := NewChecker(t.Context(), roomy, func(string) {})
	checker.Set("twin", []model.Probe{silent, witness})
	defer checker.Set("twin", nil)
	eventually(t, "both answer", func() bool { return len(checker.Checked()) == 2 })

	frozen.Store(true)
	eventually(t, "silence, and an answer since", func() bool {
		result := checker.Result(silent)
		return result.Silent() && checker.Result(witness).LastAnswered.After(result.Since)
	})
	frozen.Store(false)
	eventually(t, "it answers again", func() bool { return checker.Result(silent).Answer == model.OK })
}

func TestAClosedPortIsAnAnswer(t *testing.T) {
	g := newGuest(t, healthy)
	probe := model.Probe{Target: g.target}
	checker := NewChecker(t.Context(), roomy, func(string) {})
	checker.Set("twin", []model.Probe{probe})
	eventually(t, "an answer", func() bool { return checker.Result(probe).Answer == model.OK })
	g.Close()
	eventually(t, "a refusal", func() bool { return checker.Result(probe).Answer == model.Refused })
	if usual := checker.Result(probe).Usual; usual != model.OK {
		t.Errorf("the usual answer is %v, want %v", usual, model.OK)
	}
}

func TestALesserAnswerBecomesTheUsualOne(t *testing.T) {
	start := time.Now()
	refusing := advance(advance(model.ProbeResult{}, model.OK, start), model.Refused, start)
	for after, want := range map[time.Duration]model.Answer{time.Minute: model.OK, 2 * time.Minute: model.Refused} {
		if got := advance(refusing, model.NoAnswer, start.Add(after)); got.Usual != want || !got.Silent() {
			t.Errorf("silent after %v of refusals: got %+v, want the usual answer %v", after, got, want)
		}
	}
}

func TestProbesOfServicePortsAreLimited(t *testing.T) {
	notReady := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }
	first, second, third := newGuest(t, notReady), newGuest(t, notReady), newGuest(t, notReady)
	startup := func(g *guest) model.Probe { return model.Probe{Target: g.target, Kind: model.Startup} }
	liveness := model.Probe{Target: newGuest(t, healthy).target, Kind: model.KeepAlive}
	var woken atomic.Bool
	checker := NewChecker(t.Context(), func() int64 { return 2 * probeBytes }, func(twin string) {
		woken.CompareAndSwap(false, twin == "late")
	})
	answers := func(probe model.Probe, want model.Answer) func() bool {
		return func() bool { return checker.Result(probe).Answer == want }
	}

	checker.Set("early", []model.Probe{startup(first), startup(second)})
	checker.Set("late", []model.Probe{startup(third)})
	if got := checker.Result(startup(third)).Answer; got != model.NoAnswer || !woken.Load() {
		t.Errorf("past the limit: answer %v and twin woken %v, want NoAnswer and true", got, woken.Load())
	}
	checker.Set("late", []model.Probe{startup(third), liveness})
	eventually(t, "a liveness probe runs despite the limit", answers(liveness, model.OK))
	eventually(t, "a probe within the limit runs", answers(startup(second), model.Unavailable))
	if got := third.connections.Load(); got != 0 {
		t.Errorf("the guest past the limit got %d connections, want none", got)
	}

	checker.Set("early", nil)
	eventually(t, "the waiting probe runs once there is room", answers(startup(third), model.Unavailable))
	checker.Set("early", []model.Probe{startup(first)})
	eventually(t, "the other place is free again", answers(startup(first), model.Unavailable))
}

func TestIdleConnectionsTakeNoGoroutineAndEndWithTheTenant(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other systems ask again every second")
	}
	g := newGuest(t, healthy)
	probe := model.Probe{Target: g.target}
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	checker := NewChecker(ctx, roomy, func(string) {})
	checker.Set("twin", []model.Probe{probe})
	isIdle := func(after time.Time) func() bool {
		return func() bool {
			var stacks strings.Builder
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // a Builder never fails
			result := checker.Result(probe)
			answered := result.Answer == model.OK && result.LastAnswered.After(after)
			return answered && !strings.Contains(stacks.String(), "(*prober)")
		}
	}
	eventually(t, "an answer, and no goroutine", isIdle(time.Time{}))

	// A connection that was asked on must be waited for again.
	for _, disturb := range []func(){checker.probers[probe].askNow, g.CloseClientConnections} {
		before := time.Now()
		disturb()
		eventually(t, "a fresh answer, and no goroutine", isIdle(before))
	}
	leave()
	eventually(t, "the connection is closed", func() bool { return g.closed.Load() == g.connections.Load() })
	checker.Set("twin", []model.Probe{probe})
	if len(checker.probers) > 0 {
		t.Error("a probe was started for a tenant that has left")
	}
}
