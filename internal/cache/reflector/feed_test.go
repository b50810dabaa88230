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

// rig is a feed of Services into a table of their names, from a server that starts with "first".
type rig struct {
	*testing.T
	apitest.Server
	reflector.Group
	names *store.Store[string]
}

func service(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "one", Name: name}}
}

func withRig(t *testing.T, optional func(error) bool, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, names: store.New[string]()}
		r.Put(service("first"))
		source := reflector.Resource{Name: "services", Client: r.Client(), Lists: []client.ObjectList{&corev1.ServiceList{}}, Optional: optional}
		r.Group = reflector.NewGroup(source, nil, r.names, func(s *corev1.Service) *string { return &s.Name })
		test(r)
	})
}

func (r *rig) start() {
	go func() { _ = r.Start(r.Context()) }()
	time.Sleep(2 * time.Second)
}

func (r *rig) hasAfter(wait time.Duration, want ...string) {
	r.Helper()
	time.Sleep(wait)
	synctest.Wait()
	var got []string
	for _, name := range r.names.All() {
		got = append(got, *name)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		r.Fatalf("the table has %v, want %v", got, want)
	}
}

func (r *rig) is(ready, stale bool) {
	r.Helper()
	if err, health := r.Ready(), r.Health()[0]; (err == nil) != ready || (health.Stale != nil) != stale {
		r.Fatalf("Ready is %v and Stale %v, want ready %v and stale %v", err, health.Stale, ready, stale)
	}
}

func TestAQuietResourceCostsOneListAndAWatchEveryTwoMinutes(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.start()
		time.Sleep(time.Hour)
		r.is(true, false)
		r.Put(service("second"))
		r.Delete(service("first"))
		r.hasAfter(0, "second")
		if lists, watches := len(r.Requests("list")), len(r.Requests("watch")); lists != 1 || watches > 37 {
			r.Errorf("%d lists and %d watches in an hour", lists, watches)
		}
	})
}

func TestAListIsReadInPages(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		for i := range 600 {
			r.Put(service(fmt.Sprint("more-", i)))
		}
		r.start()
		if rows, pages := r.names.Len(), len(r.Requests("list")); rows != 601 || pages != 3 {
			r.Errorf("%d rows in %d pages", rows, pages)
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
			withRig(t, nil, func(r *rig) {
				r.start()
				r.is(true, false)
				r.Inject(fault)
				r.EndWatches()
				r.hasAfter(25*time.Second, "first")
				for range 200 {
					r.is(false, true)
					time.Sleep(time.Second)
				}
				r.Inject(nil)
				r.Put(service("second"))
				r.hasAfter(65*time.Second, "first", "second")
				r.is(true, false)
			})
		})
	}
}

func TestAShortOutageDoesNotShow(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.start()
		r.Inject(apitest.Status(http.StatusServiceUnavailable, 0))
		r.EndWatches()
		time.Sleep(time.Second)
		r.Inject(nil)
		for range 20 {
			r.is(true, false)
			time.Sleep(time.Second)
		}
	})
}

func TestASlowListSucceedsInTheEnd(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.Inject(apitest.Fault(func(request apitest.Request) *http.Response {
			select {
			case <-request.Context().Done():
			case <-time.After(40 * time.Second):
			}
			return nil
		}).On("list", "services"))
		r.start()
		r.hasAfter(90*time.Second, "first")
	})
}

func TestSilentWatchesAreReplacedAndShow(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.Inject(apitest.Fault(apitest.Silence).On("watch", "services"))
		r.start()
		r.Put(service("second"))
		r.hasAfter(160*time.Second, "first", "second")
		r.is(true, true)
		r.Delete(service("first"))
		r.hasAfter(26*time.Second, "second")
		r.Inject(nil)
		time.Sleep(41 * time.Second)
		r.is(true, false)
	})
}

func TestARestoredServerIsReadAgain(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.start()
		restore := r.Backup()
		r.Put(service("lost"))
		r.Delete(service("first"))
		r.hasAfter(0, "lost")
		r.EndWatches()
		r.hasAfter(2*time.Second, "lost")
		if lists := len(r.Requests("list")); lists != 2 || !r.Health()[0].Restored.IsZero() {
			r.Fatalf("a watch that only broke led to %d lists and to %v", lists, r.Health())
		}
		restore()
		r.hasAfter(time.Second, "first")
		r.Put(service("second"))
		r.hasAfter(0, "first", "second")
		if r.Health()[0].Restored.IsZero() {
			r.Error("the restore does not show")
		}
	})
}

func TestAnExpiredVersionIsNoFailure(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.start()
		r.Put(&corev1.Node{})
		r.Compact()
		for range 160 {
			r.is(true, false)
			time.Sleep(time.Second)
		}
		r.Put(service("second"))
		r.hasAfter(0, "first", "second")
	})
}

func TestRetryAfterHoldsARequestBackForAtMostAMinute(t *testing.T) {
	for asked, want := range map[int]time.Duration{4: 4 * time.Second, 40: 40 * time.Second, 3600: time.Minute} {
		withRig(t, nil, func(r *rig) {
			r.Inject(apitest.Status(http.StatusTooManyRequests, asked).Once())
			r.start()
			if err := r.Check(time.Time{}); !errors.Is(err, reflector.ErrNotSynced) {
				r.Errorf("while it waits: %v", err)
			}
			r.hasAfter(want, "first")
			if lists := r.Requests("list"); lists[1].Time.Sub(lists[0].Time) != want {
				r.Errorf("Retry-After %d held the list back for %v", asked, lists[1].Time.Sub(lists[0].Time))
			}
		})
	}
}

func TestAnOptionalResourceIsStaleOnlyIfItWasRead(t *testing.T) {
	withRig(t, apierrors.IsForbidden, func(r *rig) {
		r.Inject(apitest.Status(http.StatusForbidden, 0))
		r.start()
		r.hasAfter(time.Minute)
		r.is(true, false)
		r.Inject(nil)
		r.hasAfter(10*time.Second, "first")
		r.Inject(apitest.Status(http.StatusForbidden, 0))
		r.EndWatches()
		r.hasAfter(10*time.Second, "first")
		r.is(true, true)
	})
}

func TestWaitListsAgainForALaterMoment(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.Inject(apitest.Fault(apitest.Silence).On("watch", "services"))
		r.start()
		r.Put(service("second"))
		moment := time.Now()
		time.Sleep(time.Millisecond)
		if err := r.Wait(r.Context(), moment); err != nil {
			r.Fatal(err)
		}
		r.hasAfter(0, "first", "second")
	})
}
