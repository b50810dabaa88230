package remote

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// rig is a connection to a server that starts with the Node "first".
type rig struct {
	*testing.T
	apitest.Server
	conn *Connection
}

func node(name string) *corev1.Node { return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}} }

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t}
		r.Put(node("first"))
		test(r)
	})
}

func (r *rig) connect() error {
	r.conn = &Connection{Settings: SettingsOf(policy.Default(tenant.ID{})), server: "https://server.invalid", transport: &r.Server}
	r.conn.header = http.Header{"Accept": {runtime.ContentTypeProtobuf}}
	return r.conn.open(r.Context(), func() {}, true)
}

func (r *rig) mustConnect() {
	r.Helper()
	if err := r.connect(); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) hasAfter(wait time.Duration, want ...string) {
	r.Helper()
	time.Sleep(wait)
	synctest.Wait()
	var got []string
	for _, node := range r.conn.Nodes.All() {
		got = append(got, node.Name)
	}
	if slices.Sort(got); !slices.Equal(got, want) || r.conn.Err() != nil {
		r.Fatalf("the cache has %v, want %v; the connection's error is %v", got, want, r.conn.Err())
	}
}

func TestAQuietTenantIsListedOnce(t *testing.T) {
	withRig(t, func(r *rig) {
		r.mustConnect()
		r.hasAfter(time.Hour, "first")
		if lists, watches := len(r.Requests("list")), len(r.Requests("watch")); lists != 4 || watches > 4*37 || r.conn.Silent() != nil {
			r.Errorf("%d lists and %d watches in an hour; silent: %v", lists, watches, r.conn.Silent())
		}
	})
}

func TestSilentWatchesAreReplacedAndShow(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Inject(apitest.Fault(apitest.Silence).On("watch", "nodes"))
		r.mustConnect()
		held := r.conn.held.Load()
		r.Delete(node("first"))
		r.Put(node("other"))
		r.hasAfter(161*time.Second, "other")
		if got := r.conn.Silent(); !slices.Equal(got, []string{"Nodes"}) || r.conn.held.Load() != held {
			r.Errorf("silent: %v; %d bytes are booked, want %d", got, r.conn.held.Load(), held)
		}
		r.Inject(nil)
		r.hasAfter(41*time.Second, "other")
		if got := r.conn.Silent(); got != nil {
			r.Errorf("still silent: %v", got)
		}
	})
}

func TestAnExpiredVersionKeepsTheConnection(t *testing.T) {
	withRig(t, func(r *rig) {
		r.mustConnect()
		r.Put(&corev1.Pod{})
		r.Compact()
		time.Sleep(160 * time.Second)
		r.Put(node("second"))
		r.hasAfter(0, "first", "second")
	})
}

func TestARestoreEndsTheConnection(t *testing.T) {
	withRig(t, func(r *rig) {
		r.mustConnect()
		restore := r.Backup()
		r.Put(node("lost"))
		r.hasAfter(time.Second, "first", "lost")
		r.EndWatches()
		r.hasAfter(time.Second, "first", "lost")
		restore()
		time.Sleep(2 * time.Second)
		if !errors.Is(r.conn.Err(), ErrRestored) {
			r.Errorf("got %v", r.conn.Err())
		}
	})
}

func TestAResourceThatCannotBeReadEndsTheConnectionWithin30s(t *testing.T) {
	for name, fault := range map[string]apitest.Fault{
		"403": apitest.Status(http.StatusForbidden, 0), "503": apitest.Status(http.StatusServiceUnavailable, 0),
		"429": apitest.Status(http.StatusTooManyRequests, 1), "a hang": apitest.Hang, "a list that never ends": apitest.Silence,
	} {
		withRig(t, func(r *rig) {
			r.mustConnect()
			r.Inject(fault.When(func(request apitest.Request) bool { return request.Resource == "nodes" }))
			r.EndWatches()
			time.Sleep(25 * time.Second)
			if r.conn.Err() == nil {
				r.Errorf("%s: the connection lives", name)
			}
		})
	}
}

func TestATenantThatShedsRequestsIsServed(t *testing.T) {
	for _, shed := range []apitest.Fault{
		apitest.Status(http.StatusTooManyRequests, 1), apitest.Status(http.StatusTooManyRequests, 0), apitest.Status(http.StatusServiceUnavailable, 0),
	} {
		withRig(t, func(r *rig) {
			r.Inject(shed.Every(5))
			r.mustConnect()
			time.Sleep(time.Hour)
			r.Put(node("second"))
			r.hasAfter(5*time.Second, "first", "second")
		})
	}
}

func TestRetryAfterOnAReadIsWaitedOutOrHandedOn(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Inject(apitest.Status(http.StatusTooManyRequests, 4).Once())
		r.mustConnect()
		if lists := r.Requests("list"); lists[1].Time.Sub(lists[0].Time) != 4*time.Second {
			r.Errorf("asked again after %v", lists[1].Time.Sub(lists[0].Time))
		}
		r.Inject(apitest.Status(http.StatusTooManyRequests, 3600))
		began := time.Now()
		if err := r.connect(); kube.Delay(err) != time.Minute || time.Since(began) > 0 {
			r.Errorf("after %v: %v, with a delay of %v", time.Since(began), err, kube.Delay(err))
		}
	})
}

func TestWrites(t *testing.T) {
	slowly := func(then apitest.Fault) apitest.Fault {
		return func(r apitest.Request) *http.Response { time.Sleep(30 * time.Second); return then(r) }
	}
	for name, test := range map[string]struct {
		fault  apitest.Fault
		took   time.Duration
		is     func(error) bool
		closes bool
	}{
		"a webhook has its 30 s": {slowly(apitest.Status(http.StatusForbidden, 0)), 30 * time.Second, apierrors.IsForbidden, false},
		"a hang ends":            {apitest.Hang, writeTimeout, func(err error) bool { return err != nil }, false},
		"Retry-After is for the caller": {apitest.Status(http.StatusTooManyRequests, 7), 0, func(err error) bool {
			return apierrors.IsTooManyRequests(err) && kube.Delay(err) == 7*time.Second
		}, false},
		"a 401 ends the connection": {apitest.Status(http.StatusUnauthorized, 0), 0, apierrors.IsUnauthorized, true},
	} {
		withRig(t, func(r *rig) {
			r.mustConnect()
			r.Inject(test.fault)
			began := time.Now()
			err := r.conn.GetClient().Delete(kube.NoWaiting(r.Context()), node("first"))
			if !test.is(err) || time.Since(began) != test.took || apierrors.IsUnauthorized(r.conn.Err()) != test.closes {
				r.Errorf("%s: got %v after %v; the connection's error is %v", name, err, time.Since(began), r.conn.Err())
			}
		})
	}
}

func TestTheSharedClientReachesOnlyItsOwnTenant(t *testing.T) {
	withRig(t, func(r *rig) {
		other := &rig{T: r.T}
		r.mustConnect()
		other.mustConnect()
		r.conn.server, r.conn.header = "https://server.invalid/prefix", http.Header{"Authorization": {"Bearer own"}}
		_ = r.conn.GetClient().Status().Update(r.Context(), node("first")) // the server takes no writes
		_ = r.conn.Cluster.GetClient().Update(r.Context(), node("unaddressed"))
		got := r.Requests(http.MethodPut)
		if len(got) != 1 || len(other.Requests(http.MethodPut)) != 0 {
			r.Fatalf("the tenant got %v, and the other %v", got, other.Requests(http.MethodPut))
		}
		if got[0].URL.String() != "https://server.invalid/prefix/api/v1/nodes/first/status" || got[0].Header.Get("Authorization") != "Bearer own" {
			r.Errorf("got %v with %v", got[0].URL, got[0].Header)
		}
	})
}
