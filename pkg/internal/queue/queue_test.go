package queue

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"
)

// req reads "a1" as the object 1 of the tenant a.
func req(name string) Request {
	request := Request{ClusterName: multicluster.ClusterName(name[:1])}
	request.Name = name
	return request
}

func TestOrder(t *testing.T) {
	for _, test := range []struct{ name, backlog, live, want string }{
		{"tenants take turns", "", "a1 a2 a3 b1 c1 b2", "a1 b1 c1 a2 b2 a3"},
		{"repeats merge", "a1 a1", "b1 b1", "b1 a1"},
		{"live changes go first", "a1 a2 b1", "c1 a3", "c1 a3 a1 b1 a2"},
		{"a live change promotes its backlog", "a1 a2 a3", "a3", "a3 a1 a2"},
	} {
		t.Run(test.name, func(t *testing.T) {
			q := New(1)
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
		q := New(2)
		for _, name := range []string{"a1", "a2", "a3", "b1"} {
			q.Add(req(name))
		}
		expect := taker(t, q)
		expect("a1 b1 a2")

		q.Add(req("b1"))
		expect("")
		q.Done(req("b1"))
		expect("b1")

		q.Hold(req("a1"))
		q.Done(req("a1"))
		expect("")
		q.Done(req("a1"))
		expect("a3")
	})
}

func TestATenantOverItsRateRestsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const perSecond, burst = 10, 20
		q := New(1)
		expect := taker(t, q)
		q.Add(req("a1"))
		expect("a1")
		if q.Charge(req("a1"), burst, perSecond, burst) || !q.Charge(req("a1"), perSecond, perSecond, burst) {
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
