package queue

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"
)

// req reads "a1" as the object 1 of the tenant a.
func req(name string) Request {
	request := Request{ClusterName: multicluster.ClusterName(name[:1])}
	request.Name = name
	return request
}

func newQueue(perTenant int) *Fair {
	budgets := map[multicluster.ClusterName]*Budget{"a": {}, "b": {}, "c": {}}
	return New(Options{Name: "test", PerTenant: perTenant}, func(name multicluster.ClusterName) *Budget { return budgets[name] })
}

func TestOrder(t *testing.T) {
	for _, test := range []struct{ name, backlog, live, want string }{
		{"tenants take turns", "", "a1 a2 a3 b1 c1 b2", "a1 b1 c1 a2 b2 a3"},
		{"repeats merge", "a1 a1", "b1 b1", "b1 a1"},
		{"live changes go first", "a1 a2 b1", "c1 a3", "c1 a3 a1 b1 a2"},
		{"a live change promotes its backlog", "a1 a2 a3", "a3", "a3 a1 a2"},
	} {
		t.Run(test.name, func(t *testing.T) {
			q := newQueue(1)
			for name := range strings.FieldsSeq(test.backlog) {
				q.AddBacklog(req(name))
			}
			for name := range strings.FieldsSeq(test.live) {
				q.Add(req(name))
			}
			var got []string
			for q.Len() > 0 {
				request, _ := q.Get()
				got = append(got, request.Name)
				q.Done(request)
			}
			if order := strings.Join(got, " "); order != test.want || len(q.lanes) > 0 {
				t.Errorf("got %q with %d lanes left, want %q and none", order, len(q.lanes), test.want)
			}
		})
	}
}

// taker takes every request that the queue will give, and says which came since it was last asked.
func taker(t *testing.T, q *Fair) (expect func(want string)) {
	t.Helper()
	taken := make(chan string, 100)
	go func() {
		for request, stopped := q.Get(); !stopped; request, stopped = q.Get() {
			taken <- request.Name
		}
	}()
	t.Cleanup(q.ShutDown)
	return func(want string) {
		t.Helper()
		synctest.Wait()
		var got []string
		for len(taken) > 0 {
			got = append(got, <-taken)
		}
		if strings.Join(got, " ") != want {
			t.Fatalf("took %q, want %q", got, want)
		}
	}
}

func TestATenantHasOnlyItsShareInWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(2)
		for _, name := range []string{"a1", "a2", "a3", "b1"} {
			q.Add(req(name))
		}
		expect := taker(t, q)
		expect("a1 b1 a2")

		q.Add(req("b1"))
		expect("")
		q.Done(req("b1"))
		expect("b1")

		q.Done(req("a1"))
		expect("a3")
	})
}

func TestATenantOverItsRateRestsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const perSecond, burst = 10, 20
		q := newQueue(1)
		expect := taker(t, q)
		q.Add(req("a1"))
		expect("a1")
		if budget := q.budgetOf("a"); budget.Charge(burst, perSecond, burst) || !budget.Charge(perSecond, perSecond, burst) {
			t.Fatal("want the burst to be free and what follows throttled")
		}
		q.Done(req("a1"))
		q.Add(req("a2"))
		q.Add(req("b1"))
		time.Sleep(time.Second - time.Millisecond)
		expect("b1")
		time.Sleep(time.Millisecond)
		expect("a2")
		if waited := time.Since(q.Cause(req("a2"))); waited != time.Second {
			t.Errorf("the cause lies %v back, want 1s", waited)
		}

		q.Done(req("a2"))
		q.Done(req("b1"))
		time.Sleep(2 * time.Second)
		synctest.Wait()
		if len(q.lanes) > 0 {
			t.Error("a lane is left after its writes are paid off")
		}
	})
}

func TestRefusedWritesHoldUpOnlyTheirOwnQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		twins := newQueue(1)
		slices := New(Options{Name: "test", PerTenant: 1}, twins.budgetOf)
		expectTwin, expectSlice := taker(t, twins), taker(t, slices)
		twins.Add(req("a1"))
		expectTwin("a1")
		twins.Refused(req("a1")).Charge(11, 10, 1)
		twins.AddRateLimited(req("a1"))
		twins.Done(req("a1"))
		time.Sleep(500 * time.Millisecond)
		twins.Add(req("a2"))
		slices.Add(req("a2"))
		expectSlice("a2")
		expectTwin("")

		time.Sleep(500 * time.Millisecond)
		expectTwin("a2") // ahead of the retry, which has waited longer
	})
}

func TestRetriesBackOffAndKeepTheirCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, changed := newQueue(1), time.Now()
		expect := taker(t, q)
		q.Add(req("a1"))
		expect("a1")
		for _, pause := range []time.Duration{firstRetry, 2 * firstRetry, 4 * firstRetry} {
			q.AddRateLimited(req("a1"))
			q.Done(req("a1"))
			time.Sleep(pause - time.Millisecond)
			expect("")
			time.Sleep(time.Millisecond)
			expect("a1")
		}
		if cause := q.Cause(req("a1")); !cause.Equal(changed) || q.NumRequeues(req("a1")) != 3 {
			t.Errorf("the cause is %v after the change, with %d failures; want 0s and 3", cause.Sub(changed), q.NumRequeues(req("a1")))
		}
		q.Forget(req("a1"))
		if q.Done(req("a1")); q.LenOf("a") > 0 {
			t.Error("a request is left after its success")
		}
	})
}

func TestHoldBackOutlastsALiveChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(1)
		expect := taker(t, q)
		q.Add(req("a1"))
		expect("a1")
		q.HoldBack(req("a1"), 4*time.Second)
		q.AddRateLimited(req("a1"))
		q.Done(req("a1"))
		q.Add(req("a1"))
		q.Add(req("a2"))
		expect("a2")
		q.Done(req("a2"))
		time.Sleep(4*time.Second - time.Millisecond)
		expect("")
		time.Sleep(time.Millisecond)
		expect("a1")
	})
}

func TestSlowWorkFreesItsWorkerAndStillReturnsItsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, failure := newQueue(1), errors.New("too late")
		expect := taker(t, q)
		q.Add(req("a1"))
		expect("a1")
		began := time.Now()
		result, err := q.Run(req("a1"), func() (reconcile.Result, error) { time.Sleep(time.Minute); return reconcile.Result{}, failure })
		if took := time.Since(began); took != defaultPatience || err != nil {
			t.Fatalf("the worker was kept for %v and got %v", took, err)
		}
		q.Forget(req("a1")) // as controller-runtime does
		q.AddAfter(req("a1"), result.RequeueAfter)
		q.Done(req("a1"))

		q.Add(req("a1"))
		expect("")
		time.Sleep(time.Minute)
		expect("a1")
		if _, err := q.Run(req("a1"), nil); !errors.Is(err, failure) {
			t.Fatalf("got %v, want the error of the slow work", err)
		}
		q.AddRateLimited(req("a1"))
		q.Done(req("a1"))
		expect("a1") // the change that came meanwhile does not wait for the back-off
	})
}

func TestTheStandardSeriesAreServed(t *testing.T) {
	q := New(Options{Name: "served", PerTenant: 1}, func(multicluster.ClusterName) *Budget { return &Budget{} })
	q.Add(req("a1"))
	families, err := metrics.Registry.Gather()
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
	const want = "workqueue_adds_total workqueue_depth workqueue_queue_duration_seconds workqueue_retries_total workqueue_work_duration_seconds"
	if strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
