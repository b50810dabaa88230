package events_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/events"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/testworld"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

var problem = events.Event{
	About:   corev1.ObjectReference{Kind: "Node", Name: "a", UID: "first"},
	Type:    corev1.EventTypeWarning,
	Reason:  names.Contested,
	Message: "a message",
	Key:     "problem",
}

// fixture is a Sink to a server that accepts its Events.
type fixture struct {
	*testing.T
	server apitest.Server
	writes testworld.Writes
	sink   events.Sink
}

func withFixture(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t}
		f.server.Inject(f.writes.Accept)
		f.sink = events.Sink{
			Recorder: events.NewRecorder(false),
			Context:  t.Context(),
			Tenant:   tenant.ID{Namespace: "infra", Name: "shop"},
			Client:   f.server.Client(),
			Target:   kube.Tenant,
		}
		test(f)
	})
}

func (f *fixture) expectAccepted(want int) {
	f.Helper()
	if got := f.writes.Take(); len(got) != want {
		f.Errorf("the server has accepted %q, want %d Events", got, want)
	}
}

func TestOnlyARepeatUnderTheSameKeyIsDropped(t *testing.T) {
	for _, test := range []struct {
		name   string
		change func(*fixture, *events.Event)
		want   int
	}{
		{"a repeat", func(*fixture, *events.Event) {}, 0},
		{"a repeat within the hour", func(*fixture, *events.Event) { time.Sleep(59 * time.Minute) }, 0},
		{"a repeat after an hour", func(*fixture, *events.Event) { time.Sleep(time.Hour) }, 1},
		{"a problem that was over", func(f *fixture, e *events.Event) { f.sink.Forget(e.About, e.Key) }, 1},
		{"no key", func(_ *fixture, e *events.Event) { e.Key = "" }, 1},
		{"another key", func(_ *fixture, e *events.Event) { e.Key = "other" }, 1},
		{"another reason", func(_ *fixture, e *events.Event) { e.Reason = names.InfraError }, 1},
		{"another message", func(_ *fixture, e *events.Event) { e.Message = "other" }, 1},
		{"a new object of the same name", func(_ *fixture, e *events.Event) { e.About.UID = "second" }, 1},
		{"another tenant", func(f *fixture, _ *events.Event) { f.sink.Tenant.Name = "other" }, 1},
		{"another cluster", func(f *fixture, _ *events.Event) { f.sink.Target = kube.Infra }, 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				f.sink.Record(problem)
				f.expectAccepted(1)
				second := problem
				test.change(f, &second)
				if queued := f.sink.Record(second); queued != (test.want == 1) {
					f.Errorf("Record returned %v", queued)
				}
				f.expectAccepted(test.want)
			})
		})
	}
}

func TestAFailedEventIsRetriedUnlessItWasRefused(t *testing.T) {
	for _, test := range []struct {
		name   string
		answer apitest.Fault
		after  time.Duration
		want   int
	}{
		{"shed", apitest.Status(http.StatusTooManyRequests, 60), time.Minute, 1},
		{"a fault of the server", apitest.Status(http.StatusInternalServerError, 0), 25 * time.Millisecond, 1},
		{"forbidden", apitest.Status(http.StatusForbidden, 0), time.Hour, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				f.server.Inject(test.answer)
				f.sink.Record(problem)
				synctest.Wait()
				f.server.Inject(f.writes.Accept)
				time.Sleep(test.after - time.Millisecond)
				f.expectAccepted(0)
				time.Sleep(time.Millisecond)
				f.expectAccepted(test.want)
			})
		})
	}
}

func TestRetriesKeepTheEventsNameAndEndAfterTwoMinutes(t *testing.T) {
	withFixture(t, func(f *fixture) {
		eventNames, start := sets.New[string](), time.Now()
		f.server.Inject(func(r apitest.Request) *http.Response {
			var event corev1.Event
			body, _ := io.ReadAll(r.Body)
			if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &event); err != nil {
				f.Error(err)
			}
			eventNames.Insert(event.Name)
			return apitest.Status(http.StatusServiceUnavailable, 0)(r)
		})
		f.sink.Record(problem)
		time.Sleep(10 * time.Minute)
		synctest.Wait()
		sent := f.server.Requests(http.MethodPost)
		last := sent[len(sent)-1].Time.Sub(start)
		if eventNames.Len() != 1 || last < time.Minute || last > 2*time.Minute {
			f.Errorf("sent as %v, for the last time after %v", sets.List(eventNames), last)
		}

		f.server.Inject(f.writes.Accept)
		f.sink.Record(problem) // it is no repeat, since the first one never arrived
		f.expectAccepted(1)
	})
}

func TestAnEventThatWentWithItsConnectionCanBeRecordedAgain(t *testing.T) {
	withFixture(t, func(f *fixture) {
		earlier := f.sink
		ctx, disconnect := context.WithCancel(f.Context())
		earlier.Context = ctx
		f.server.Inject(apitest.Hang)
		earlier.Record(problem)
		synctest.Wait()
		disconnect()

		f.server.Inject(f.writes.Accept)
		f.sink.Record(problem)
		time.Sleep(time.Minute)
		f.expectAccepted(1)
	})
}

func TestATenantThatHangsHasABoundedQueueAndDelaysNoOtherCluster(t *testing.T) {
	withFixture(t, func(f *fixture) {
		var hanging apitest.Server
		hanging.Inject(apitest.Hang)
		toTenant, news := f.sink, events.Event{About: problem.About}
		toTenant.Client = hanging.Client()
		queued := 0
		for queued < 10_000 && toTenant.Record(news) {
			queued++
		}
		if queued != 5_000 {
			f.Errorf("%d Events wait, want 5000", queued)
		}
		f.sink.Target = kube.Infra
		f.sink.Record(news)
		f.expectAccepted(1)
	})
}

func TestEventsAreSentAtALimitedRate(t *testing.T) {
	withFixture(t, func(f *fixture) {
		for range 300 {
			f.sink.Record(events.Event{About: problem.About})
		}
		f.expectAccepted(201) // a write is charged after it was made
		time.Sleep(time.Second + time.Millisecond)
		f.expectAccepted(50)
	})
}

func TestADryRunSendsNoEvent(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.sink.Recorder = events.NewRecorder(true)
		f.sink.Record(problem)
		f.expectAccepted(0)
	})
}
