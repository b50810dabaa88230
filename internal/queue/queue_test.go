package queue

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
)

var errFailed = errors.New("failed")

type testTenant struct {
	namespace string
	budget    Budget
	ctx       context.Context
	leave     context.CancelFunc
}

func newTenant(ctx context.Context, namespace string) *testTenant {
	tenant := &testTenant{namespace: namespace}
	tenant.ctx, tenant.leave = context.WithCancel(ctx)
	return tenant
}

func (t *testTenant) Context() context.Context { return t.ctx }
func (t *testTenant) Namespace() string        { return t.namespace }
func (t *testTenant) WriteBudget() *Budget     { return &t.budget }

// fixture is a Queue whose keys run until the test finishes them. A key names its tenant: "a1" is the object 1 of
// the tenant a, which has a namespace of its own, and "xa1" is that of the tenant xa in the namespace x.
type fixture struct {
	*testing.T
	queue   *Queue[*testTenant, string]
	tenants map[string]*testTenant

	mu      sync.Mutex
	started []string
	runs    map[string]run
}

type run struct {
	Attempt
	result chan Result
}

func withFixture(t *testing.T, options Options, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) { test(newFixture(t, options)) })
}

func newFixture(t *testing.T, options Options) *fixture {
	f := &fixture{T: t, tenants: map[string]*testTenant{}, runs: map[string]run{}}
	f.queue = New(options, f.run)
	return f
}

func (f *fixture) run(_ *testTenant, key string, attempt Attempt) Result {
	result := make(chan Result)
	f.mu.Lock()
	f.started = append(f.started, key)
	f.runs[key] = run{Attempt: attempt, result: result}
	f.mu.Unlock()
	select {
	case r := <-result:
		return r
	case <-f.Context().Done():
		return Result{}
	}
}

func (f *fixture) tenant(name string) *testTenant {
	if f.tenants[name] == nil {
		f.tenants[name] = newTenant(f.Context(), name[:1])
	}
	return f.tenants[name]
}

func (f *fixture) tenantOf(key string) *testTenant { return f.tenant(key[:len(key)-1]) }

func (f *fixture) add(keys string) {
	for key := range strings.FieldsSeq(keys) {
		f.queue.Add(f.tenantOf(key), key, time.Now())
	}
}

func (f *fixture) addBacklog(keys string) {
	for key := range strings.FieldsSeq(keys) {
		f.queue.AddBacklog(f.tenantOf(key), key)
	}
}

func (f *fixture) lastRun(key string) run {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.runs[key]
}

func (f *fixture) finish(key string, result Result) {
	f.lastRun(key).result <- result
	synctest.Wait()
}

// takeStarted returns the keys that have started since the last call.
func (f *fixture) takeStarted() (keys []string) {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	keys, f.started = f.started, nil
	return keys
}

// expect compares the keys that have started since the last call, in alphabetical order.
func (f *fixture) expect(want string) {
	f.Helper()
	keys := f.takeStarted()
	slices.Sort(keys)
	if got := strings.Join(keys, " "); got != want {
		f.Fatalf("%q started, want %q", got, want)
	}
}

// expectAfter fails unless the keys start after exactly that time, and none before.
func (f *fixture) expectAfter(wait time.Duration, want string) {
	f.Helper()
	time.Sleep(wait - time.Millisecond)
	f.expect("")
	time.Sleep(time.Millisecond)
	f.expect(want)
}

func (f *fixture) expectNoLanes() {
	f.Helper()
	synctest.Wait()
	f.queue.mu.Lock()
	defer f.queue.mu.Unlock()
	if len(f.queue.lanes) > 0 {
		f.Fatalf("%d lanes are left, want none", len(f.queue.lanes))
	}
}

var onePerTenant = Options{Workers: 8, PerTenant: 1}

func TestOrder(t *testing.T) {
	for _, test := range []struct{ name, backlog, changes, want string }{
		{"tenants take turns", "", "a1 a2 a3 b1 c1 b2", "a1 b1 c1 a2 b2 a3"},
		{"a key waits only once", "a1 a1", "b1 b1", "b1 a1"},
		{"changes go before the backlog", "a1 a2 b1", "c1 a3", "c1 a3 a1 b1 a2"},
		{"a change takes its key out of the backlog", "a1 a2 a3", "a3", "a3 a1 a2"},
	} {
		t.Run(test.name, func(t *testing.T) {
			withFixture(t, Options{Workers: 1, PerTenant: 2}, func(f *fixture) {
				f.add("z1") // takes the only worker while the others are added
				f.addBacklog(test.backlog)
				f.add(test.changes)
				var order []string
				for keys := f.takeStarted(); len(keys) > 0; keys = f.takeStarted() {
					order = append(order, keys...)
					f.finish(keys[0], Result{})
				}
				if got := strings.Join(order[1:], " "); got != test.want {
					f.Errorf("got %q, want %q", got, test.want)
				}
				f.expectNoLanes()
			})
		})
	}
}

func TestOnlyAFewKeysOfATenantRunAtOnce(t *testing.T) {
	withFixture(t, Options{Workers: 8, PerTenant: 2}, func(f *fixture) {
		f.add("a1 a2 a3 b1")
		time.Sleep(time.Hour)
		f.expect("a1 a2 b1")
		f.finish("a1", Result{})
		f.expect("a3")
	})
}

func TestAKeyThatIsAddedWhileItRunsRunsAgainAfterwards(t *testing.T) {
	withFixture(t, Options{Workers: 8, PerTenant: 2}, func(f *fixture) {
		f.add("a1")
		f.expect("a1")
		f.add("a1 a1")
		f.expect("")
		f.finish("a1", Result{Err: errFailed})
		f.expect("a1") // the change does not wait for the back-off
		f.finish("a1", Result{})
		time.Sleep(time.Hour)
		f.expect("")
	})
}

func TestRetriesBackOffAndKeepTheTimeOfTheChange(t *testing.T) {
	withFixture(t, onePerTenant, func(f *fixture) {
		changed := time.Now()
		f.add("a1")
		f.expect("a1")
		for _, milliseconds := range []int{25, 50, 100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000} {
			f.finish("a1", Result{Err: errFailed})
			f.expectAfter(time.Duration(milliseconds)*time.Millisecond, "a1")
		}
		last := f.lastRun("a1")
		if !last.Changed.Equal(changed) || last.Failures != 11 || !errors.Is(last.LastError, errFailed) {
			f.Errorf("the last attempt is %+v, want the first change, 11 failures and their error", last.Attempt)
		}

		f.finish("a1", Result{RequeueAfter: time.Second})
		f.expectAfter(time.Second, "a1")
		if next := f.lastRun("a1"); !next.Changed.IsZero() || next.Failures != 0 {
			f.Errorf("after a success the attempt is %+v, want no change and no failure", next.Attempt)
		}
		f.finish("a1", Result{Err: errFailed})
		f.expectAfter(25*time.Millisecond, "a1")
		f.finish("a1", Result{})
		f.expectNoLanes()
	})
}

func TestRetriesGoAfterTheBacklog(t *testing.T) {
	withFixture(t, onePerTenant, func(f *fixture) {
		f.add("a1 a2")
		f.finish("a1", Result{Err: errFailed})
		time.Sleep(time.Second)
		f.expect("a1 a2")
		f.addBacklog("a3")
		f.finish("a2", Result{})
		f.expect("a3")
		f.finish("a3", Result{})
		f.expect("a1")
	})
}

func TestRetryAfterHoldsBackAKeyThatChanges(t *testing.T) {
	withFixture(t, onePerTenant, func(f *fixture) {
		f.add("a1")
		f.expect("a1")
		f.finish("a1", Result{Err: errFailed, RetryAfter: 4 * time.Second})
		f.add("a1 a2")
		f.expect("a2")
		f.finish("a2", Result{})
		f.expectAfter(4*time.Second, "a1")
	})
}

func TestTheEarliestDelayCountsAndARunEndsIt(t *testing.T) {
	withFixture(t, onePerTenant, func(f *fixture) {
		for _, delay := range []time.Duration{time.Minute, time.Second, time.Hour} {
			f.queue.AddAfter(f.tenant("a"), "a1", delay)
		}
		f.expectAfter(time.Second, "a1")
		f.finish("a1", Result{RequeueAfter: time.Minute})
		f.add("a1")
		f.expect("a1")
		f.finish("a1", Result{})
		time.Sleep(2 * time.Hour)
		f.expect("")
	})
}

func TestADelayedKeyIsPostponedForALimitedTime(t *testing.T) {
	var crowded atomic.Bool
	const maxPostponement = 2 * time.Second
	options := Options{Workers: 4, PerTenant: 4, PostponeWhile: crowded.Load, MaxPostponement: maxPostponement}
	withFixture(t, options, func(f *fixture) {
		crowded.Store(true)
		f.queue.AddAfter(f.tenant("a"), "a1", time.Second)
		time.Sleep(time.Second + postponeStep/2)
		f.queue.AddAfter(f.tenant("a"), "a1", time.Second) // a further change does not extend the limit
		f.add("a2")
		f.expect("a2")
		f.expectAfter(maxPostponement-postponeStep/2, "a1")
		f.finish("a1", Result{})

		f.queue.AddAfter(f.tenant("a"), "a1", time.Second)
		time.Sleep(time.Second + postponeStep/2)
		crowded.Store(false)
		f.expectAfter(postponeStep/2, "a1")

		crowded.Store(true)
		f.finish("a1", Result{RequeueAfter: time.Second}) // only AddAfter is postponed
		f.expectAfter(time.Second, "a1")
	})
}

func TestOnlyChangesOfSeveralNamespacesCrowdAQueue(t *testing.T) {
	withFixture(t, Options{Workers: 16, PerTenant: 4, ChangeTimeout: time.Second}, func(f *fixture) {
		expectCrowded := func(when string, want bool) {
			synctest.Wait()
			if got := f.queue.Crowded(); got != want {
				f.Errorf("%s: crowded is %v, want %v", when, got, want)
			}
		}
		f.add("xa1 xa2 xb1 ya1")
		f.addBacklog("za1")
		expectCrowded("with changes of two namespaces", false)
		f.add("wa1")
		expectCrowded("with changes of three", true)
		time.Sleep(time.Second)
		expectCrowded("once they hang", false)
	})
}

func TestTheStandardSeriesAreServed(t *testing.T) {
	New(Options{Name: "served"}, func(*testTenant, string, Attempt) Result { return Result{} })
	families, err := ctrlmetrics.Registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if len(series.GetLabel()) > 0 && series.GetLabel()[0].GetValue() == "served" {
				got = append(got, family.GetName())
			}
		}
	}
	want := []string{
		"workqueue_adds_total",
		"workqueue_depth",
		"workqueue_queue_duration_seconds",
		"workqueue_retries_total",
		"workqueue_work_duration_seconds",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
