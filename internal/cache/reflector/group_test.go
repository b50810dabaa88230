package reflector_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/cache/store"
)

// fixture reflects Services into a store of their names. Its server starts with the Service "first".
type fixture struct {
	*testing.T
	apitest.Server
	reflector.Group
	names *store.Store[string]
}

func service(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "one", Name: name}}
}

func withFixture(t *testing.T, optional func(error) bool, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, names: store.New[string]()}
		f.Put(service("first"))
		source := reflector.Resource{
			Name: "services", Client: f.Client(), Lists: []client.ObjectList{&corev1.ServiceList{}}, Optional: optional,
		}
		f.Group = reflector.NewGroup(source, nil, f.names, func(s *corev1.Service) *string { return &s.Name })
		test(f)
	})
}

func (f *fixture) start() {
	go func() { _ = f.Start(f.Context()) }()
	time.Sleep(2 * time.Second)
}

func (f *fixture) hasAfter(wait time.Duration, want ...string) {
	f.Helper()
	time.Sleep(wait)
	synctest.Wait()
	var got []string
	for _, name := range f.names.All() {
		got = append(got, *name)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		f.Fatalf("the store has %v, want %v", got, want)
	}
}

func (f *fixture) is(ready, stale bool) {
	f.Helper()
	err, health := f.Ready(), f.Health()[0]
	if (err == nil) != ready || (health.Stale != nil) != stale {
		f.Fatalf("Ready is %v and Stale %v, want ready %v and stale %v", err, health.Stale, ready, stale)
	}
}

func TestAQuietResourceCostsOneListAndAWatchEveryTwoMinutes(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		f.start()
		time.Sleep(time.Hour)
		f.is(true, false)
		f.Put(service("second"))
		f.Delete(service("first"))
		f.hasAfter(0, "second")
		lists, watches := len(f.Requests("list")), len(f.Requests("watch"))
		if lists != 1 || watches > 37 {
			f.Errorf("%d lists and %d watches in an hour", lists, watches)
		}
	})
}

func TestAListIsReadInPages(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		for i := range 600 {
			f.Put(service(fmt.Sprint("more-", i)))
		}
		f.start()
		entries, pages := f.names.Len(), len(f.Requests("list"))
		if entries != 601 || pages != 3 {
			f.Errorf("%d entries in %d pages", entries, pages)
		}
	})
}

func TestAResourceThatCannotBeReadShowsWithin30s(t *testing.T) {
	for name, fault := range map[string]apitest.Fault{
		"403":                     apitest.Status(http.StatusForbidden, 0),
		"503":                     apitest.Status(http.StatusServiceUnavailable, 0),
		"429 for an hour":         apitest.Status(http.StatusTooManyRequests, 3600),
		"a hang":                  apitest.Hang,
		"a list that never ends":  apitest.Silence,
		"403 for watches only":    apitest.Status(http.StatusForbidden, 0).On("watch", "services"),
		"a hang for watches only": apitest.Fault(apitest.Hang).On("watch", "services"),
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, nil, func(f *fixture) {
				f.start()
				f.is(true, false)
				f.Inject(fault)
				f.EndWatches()
				f.hasAfter(25*time.Second, "first")
				for range 200 {
					f.is(false, true)
					time.Sleep(time.Second)
				}
				f.Inject(nil)
				f.Put(service("second"))
				f.hasAfter(65*time.Second, "first", "second")
				f.is(true, false)
			})
		})
	}
}

func TestAShortOutageDoesNotShow(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		f.start()
		f.Inject(apitest.Status(http.StatusServiceUnavailable, 0))
		f.EndWatches()
		time.Sleep(time.Second)
		f.Inject(nil)
		for range 20 {
			f.is(true, false)
			time.Sleep(time.Second)
		}
	})
}

func slowLists(delay time.Duration) apitest.Fault {
	return apitest.Fault(func(request apitest.Request) *http.Response {
		select {
		case <-request.Context().Done():
		case <-time.After(delay):
		}
		return nil
	}).On("list", "services")
}

func TestASlowListSucceedsInTheEnd(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		f.Inject(slowLists(40 * time.Second))
		f.start()
		f.hasAfter(90*time.Second, "first")
	})
}

func TestSilentWatchesAreReplacedAndShow(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		f.Inject(apitest.Fault(apitest.Silence).On("watch", "services"))
		f.start()
		f.Put(service("second"))
		f.hasAfter(160*time.Second, "first", "second")
		f.is(true, true)
		f.Delete(service("first"))
		f.hasAfter(26*time.Second, "second")
		f.Inject(nil)
		time.Sleep(41 * time.Second)
		f.is(true, false)
	})
}

func TestARestoredServerIsReadAgain(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		f.start()
		restore := f.Backup()
		f.Put(service("lost"))
		f.Delete(service("first"))
		f.hasAfter(0, "lost")
		f.EndWatches()
		f.hasAfter(2*time.Second, "lost")
		lists := len(f.Requests("list"))
		if lists != 2 || !f.Health()[0].Restored.IsZero() {
			f.Fatalf("a watch that only broke led to %d lists and to %v", lists, f.Health())
		}
		restore()
		f.hasAfter(time.Second, "first")
		f.Put(service("second"))
		f.hasAfter(0, "first", "second")
		if f.Health()[0].Restored.IsZero() {
			f.Error("the restore does not show")
		}
	})
}

func TestABurstIsFollowedThroughWatchesThatTheServerEnds(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		f.start()
		f.Inject(slowLists(50 * time.Millisecond))
		want := []string{"first"}
		for i := range 5 {
			f.EndWatches()
			synctest.Wait()
			want = append(want, fmt.Sprint("more-", i))
			f.Put(service(want[i+1]))
			f.hasAfter(0, want...)
			time.Sleep(200 * time.Millisecond)
		}
		for _, list := range f.Requests("list")[1:] {
			if limit := list.URL.Query().Get("limit"); limit != "1" {
				f.Errorf("it asked for a page of %s objects, want only the version", limit)
			}
		}
	})
}

func TestAVersionCheckThatHadToWaitLeavesNothingStale(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		f.start()
		f.Inject(apitest.Status(http.StatusTooManyRequests, 1).On("list", "services"))
		f.EndWatches()
		time.Sleep(3 * time.Second)
		f.Put(service("second"))
		f.hasAfter(0, "first", "second")
		f.Inject(nil)
		time.Sleep(10 * time.Second)
		f.is(true, false)
	})
}

func TestAServerThatEndsEachWatchIsAskedAtMostTenTimesASecond(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		f.start()
		for range 1000 {
			f.Put(service("first"))
			synctest.Wait()
			f.EndWatches()
			time.Sleep(time.Millisecond)
		}
		if watches := len(f.Requests("watch")); watches > 12 {
			f.Errorf("%d watches in a second", watches)
		}
	})
}

func TestAnExpiredVersionIsNoFailure(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		f.start()
		f.Put(&corev1.Node{})
		f.Compact()
		for range 160 {
			f.is(true, false)
			time.Sleep(time.Second)
		}
		f.Put(service("second"))
		f.hasAfter(0, "first", "second")
	})
}

func TestRetryAfterHoldsARequestBackForAtMostAMinute(t *testing.T) {
	for asked, want := range map[int]time.Duration{4: 4 * time.Second, 40: 40 * time.Second, 3600: time.Minute} {
		withFixture(t, nil, func(f *fixture) {
			f.Inject(apitest.Status(http.StatusTooManyRequests, asked).Once())
			f.start()
			if err := f.Check(time.Time{}); !errors.Is(err, reflector.ErrNotSynced) {
				f.Errorf("while it waits: %v", err)
			}
			f.hasAfter(want, "first")
			if lists := f.Requests("list"); lists[1].Time.Sub(lists[0].Time) != want {
				f.Errorf("Retry-After %d held the list back for %v", asked, lists[1].Time.Sub(lists[0].Time))
			}
		})
	}
}

func TestAnOptionalResourceIsStaleOnlyIfItWasRead(t *testing.T) {
	withFixture(t, apierrors.IsForbidden, func(f *fixture) {
		f.Inject(apitest.Status(http.StatusForbidden, 0))
		f.start()
		f.hasAfter(time.Minute)
		f.is(true, false)
		f.Inject(nil)
		f.hasAfter(10*time.Second, "first")
		f.Inject(apitest.Status(http.StatusForbidden, 0))
		f.EndWatches()
		f.hasAfter(10*time.Second, "first")
		f.is(true, true)
	})
}

func TestWaitListsAgainForALaterMoment(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		f.Inject(apitest.Fault(apitest.Silence).On("watch", "services"))
		f.start()
		f.Put(service("second"))
		moment := time.Now()
		time.Sleep(time.Millisecond)
		if err := f.Wait(f.Context(), moment); err != nil {
			f.Fatal(err)
		}
		f.hasAfter(0, "first", "second")
	})
}

func TestARestoreWhileAWatchIsRefusedIsNoticed(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		f.start()
		restore := f.Backup()
		f.Put(service("lost"))
		f.hasAfter(0, "first", "lost")
		f.Inject(apitest.Status(http.StatusTooManyRequests, 10).Once().On("watch", "services"))
		f.EndWatches()
		f.hasAfter(5*time.Second, "first", "lost")
		restore()
		f.hasAfter(10*time.Second, "first")
	})
}

func TestOneWatchFillsSeveralStores(t *testing.T) {
	withFixture(t, nil, func(f *fixture) {
		namespaces := store.New[string]()
		f.Group = reflector.NewGroupInto(
			reflector.Resource{Name: "services", Client: f.Client(), Lists: []client.ObjectList{&corev1.ServiceList{}}},
			nil,
			reflector.Into(f.names, func(s *corev1.Service) *string { return &s.Name }),
			reflector.Into(namespaces, func(s *corev1.Service) *string { return &s.Namespace }),
		)
		f.start()
		f.Put(service("second"))
		f.hasAfter(0, "first", "second")
		watches := len(f.Requests("watch"))
		if namespaces.Len() != 2 || watches != 1 {
			f.Errorf("%d entries in the second store, from %d watches", namespaces.Len(), watches)
		}
	})
}
