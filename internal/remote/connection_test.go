package remote

import (
	"cmp"
	"errors"
	"net/http"
	goruntime "runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// fixture is a connection to a server that starts with the Node "first".
type fixture struct {
	*testing.T
	apitest.Server
	conn *Connection
	// budget replaces the process's, unless nil.
	budget *memoryBudget
	// trimFor is the policy by which annotations are trimmed, unless nil.
	trimFor *policy.Policy
}

func node(name string) *corev1.Node { return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}} }

func withFixture(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t}
		f.Put(node("first"))
		test(f)
	})
}

func (f *fixture) connect() error {
	f.conn = &Connection{
		Settings: SettingsOf(policy.Default(tenant.ID{})),
		link:     &link{server: "https://server.invalid", transport: &f.Server},
	}
	f.conn.header = http.Header{"Accept": {runtime.ContentTypeProtobuf}}
	if f.trimFor != nil {
		f.conn.trimRules.Store(&f.trimFor.Services)
	}
	return f.conn.open(f.Context(), cmp.Or(f.budget, processBudget), func() {}, true)
}

func (f *fixture) mustConnect() {
	f.Helper()
	if err := f.connect(); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) hasAfter(wait time.Duration, want ...string) {
	f.Helper()
	time.Sleep(wait)
	synctest.Wait()
	var got []string
	for _, node := range f.conn.Nodes.All() {
		got = append(got, node.Name)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) || f.conn.Err() != nil {
		f.Fatalf("the cache has %v, want %v; the connection's error is %v", got, want, f.conn.Err())
	}
}

func TestAQuietTenantIsListedOnce(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.mustConnect()
		f.hasAfter(time.Hour, "first")
		lists, watches := len(f.Requests("list")), len(f.Requests("watch"))
		if lists != 4 || watches > 4*37 || f.conn.Silent() != nil {
			f.Errorf("%d lists and %d watches in an hour; silent: %v", lists, watches, f.conn.Silent())
		}
	})
}

func TestSilentWatchesAreReplacedAndShow(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.Inject(apitest.Fault(apitest.Silence).On("watch", "nodes"))
		f.mustConnect()
		held := f.conn.cachedBytes.Load()
		f.Delete(node("first"))
		f.Put(node("other"))
		f.hasAfter(161*time.Second, "other")
		got := f.conn.Silent()
		if !slices.Equal(got, []string{"Nodes"}) || f.conn.cachedBytes.Load() != held {
			f.Errorf("silent: %v; %d bytes are booked, want %d", got, f.conn.cachedBytes.Load(), held)
		}
		f.Inject(nil)
		f.hasAfter(41*time.Second, "other")
		if got := f.conn.Silent(); got != nil {
			f.Errorf("still silent: %v", got)
		}
	})
}

func TestAnExpiredVersionKeepsTheConnection(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.mustConnect()
		f.Put(&corev1.Pod{})
		f.Compact()
		time.Sleep(160 * time.Second)
		f.Put(node("second"))
		f.hasAfter(0, "first", "second")
	})
}

func TestARestoreEndsTheConnection(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.mustConnect()
		restore := f.Backup()
		f.Put(node("lost"))
		f.hasAfter(time.Second, "first", "lost")
		f.EndWatches()
		f.hasAfter(time.Second, "first", "lost")
		restore()
		time.Sleep(2 * time.Second)
		if !errors.Is(f.conn.Err(), ErrRestored) {
			f.Errorf("got %v", f.conn.Err())
		}
	})
}

func TestAResourceThatCannotBeReadEndsTheConnectionWithin30s(t *testing.T) {
	for name, fault := range map[string]apitest.Fault{
		"403": apitest.Status(http.StatusForbidden, 0), "503": apitest.Status(http.StatusServiceUnavailable, 0),
		"429": apitest.Status(http.StatusTooManyRequests, 1), "a hang": apitest.Hang,
		"a list that never ends": apitest.Silence,
	} {
		withFixture(t, func(f *fixture) {
			f.mustConnect()
			f.Inject(fault.When(func(request apitest.Request) bool { return request.Resource == "nodes" }))
			f.EndWatches()
			time.Sleep(25 * time.Second)
			if f.conn.Err() == nil {
				f.Errorf("%s: the connection lives", name)
			}
		})
	}
}

func TestATenantThatShedsRequestsIsServed(t *testing.T) {
	for _, shed := range []apitest.Fault{
		apitest.Status(http.StatusTooManyRequests, 1), apitest.Status(http.StatusTooManyRequests, 0),
		apitest.Status(http.StatusServiceUnavailable, 0),
	} {
		withFixture(t, func(f *fixture) {
			f.Inject(shed.Every(5))
			f.mustConnect()
			time.Sleep(time.Hour)
			f.Put(node("second"))
			f.hasAfter(5*time.Second, "first", "second")
		})
	}
}

func TestRetryAfterOnAReadIsWaitedOutOrHandedOn(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.Inject(apitest.Status(http.StatusTooManyRequests, 4).Once())
		f.mustConnect()
		if lists := f.Requests("list"); lists[1].Time.Sub(lists[0].Time) != 4*time.Second {
			f.Errorf("asked again after %v", lists[1].Time.Sub(lists[0].Time))
		}
		f.Inject(apitest.Status(http.StatusTooManyRequests, 3600))
		began := time.Now()
		err := f.connect()
		if kube.Delay(err) != time.Minute || time.Since(began) > 0 {
			f.Errorf("after %v: %v, with a delay of %v", time.Since(began), err, kube.Delay(err))
		}
	})
}

// The runtime keeps a stopped timer, with all that it refers to, while most timers of the process are live.
func TestAClosedConnectionsCacheIsFreedAtOnceInAFleet(t *testing.T) {
	withFixture(t, func(f *fixture) {
		for range 100 {
			defer time.AfterFunc(time.Second, func() {}).Stop()
			defer time.AfterFunc(time.Hour, func() {}).Stop()
		}
		f.mustConnect()
		f.Inject(apitest.Status(http.StatusForbidden, 0))
		if err := f.conn.GetClient().Delete(f.Context(), node("first")); !apierrors.IsForbidden(err) {
			f.Fatalf("the write ended with %v, want Forbidden", err)
		}
		cache := weak.Make(f.conn.Nodes)
		f.conn.Close()
		f.conn = nil
		synctest.Wait()
		goruntime.GC()
		if cache.Value() != nil {
			f.Error("the cache is still in memory")
		}
	})
}

func TestWrites(t *testing.T) {
	slowly := func(then apitest.Fault) apitest.Fault {
		return func(request apitest.Request) *http.Response {
			time.Sleep(30 * time.Second)
			return then(request)
		}
	}
	for name, test := range map[string]struct {
		fault  apitest.Fault
		took   time.Duration
		is     func(error) bool
		closes bool
	}{
		"a webhook has its 30 s": {
			slowly(apitest.Status(http.StatusForbidden, 0)), 30 * time.Second, apierrors.IsForbidden, false,
		},
		"a hang ends": {apitest.Hang, writeTimeout, func(err error) bool { return err != nil }, false},
		"Retry-After is for the caller": {apitest.Status(http.StatusTooManyRequests, 7), 0, func(err error) bool {
			return apierrors.IsTooManyRequests(err) && kube.Delay(err) == 7*time.Second
		}, false},
		"a 401 ends the connection": {apitest.Status(http.StatusUnauthorized, 0), 0, apierrors.IsUnauthorized, true},
	} {
		withFixture(t, func(f *fixture) {
			f.mustConnect()
			f.Inject(test.fault)
			began := time.Now()
			err := f.conn.GetClient().Delete(kube.NoWaiting(f.Context()), node("first"))
			took, closed := time.Since(began), apierrors.IsUnauthorized(f.conn.Err())
			if !test.is(err) || took != test.took || closed != test.closes {
				f.Errorf("%s: got %v after %v; the connection's error is %v", name, err, took, f.conn.Err())
			}
		})
	}
}

func TestTheSharedClientReachesOnlyItsOwnTenant(t *testing.T) {
	withFixture(t, func(f *fixture) {
		other := &fixture{T: f.T}
		f.mustConnect()
		other.mustConnect()
		f.conn.server, f.conn.header = "https://server.invalid/prefix", http.Header{"Authorization": {"Bearer own"}}
		_ = f.conn.GetClient().Status().Update(f.Context(), node("first")) // the server takes no writes
		_ = f.conn.Cluster.GetClient().Update(f.Context(), node("unaddressed"))
		got := f.Requests(http.MethodPut)
		if len(got) != 1 || len(other.Requests(http.MethodPut)) != 0 {
			f.Fatalf("the tenant got %v, and the other %v", got, other.Requests(http.MethodPut))
		}
		const want = "https://server.invalid/prefix/api/v1/nodes/first/status"
		if got[0].URL.String() != want || got[0].Header.Get("Authorization") != "Bearer own" {
			f.Errorf("got %v with %v", got[0].URL, got[0].Header)
		}
	})
}
