package queue

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"
)

// namespaced reads "xa1" as the object 1 of the tenant a in the namespace x.
func namespaced(name string) Request {
	request := Request{ClusterName: multicluster.ClusterName(name[:1] + "/" + name[1:2])}
	request.Name = name
	return request
}

func unpaced(multicluster.ClusterName) *Budget { return &Budget{} }

func TestOnlySomeOfTheBacklogIsInWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(Options{Name: "test", PerTenant: 1, BacklogAtOnce: 2}, unpaced)
		for name := range strings.FieldsSeq("xa1 xb1 xc1 ya1 za1 wa1 va1") {
			q.AddBacklog(namespaced(name))
		}
		expect := taker(t, q)
		expect("xa1 xb1 xc1 ya1") // the namespace x counts once

		q.Add(namespaced("ua1"))
		expect("ua1")
		q.Done(namespaced("ua1"))
		q.Done(namespaced("xb1"))
		expect("")

		q.Done(namespaced("ya1"))
		expect("za1")

		time.Sleep(backlogPatience - time.Millisecond)
		expect("")
		time.Sleep(time.Millisecond) // the rest hang
		expect("wa1 va1")

		for name := range strings.FieldsSeq("xa1 xc1 za1 wa1 va1") {
			q.Done(namespaced(name))
		}
		if q.admitted.total != 0 || len(q.admitted.byNamespace) > 0 {
			t.Errorf("%+v still counts, want nothing", q.admitted)
		}
	})
}

func TestWorkersWaitLongerForAFewLiveChangesOfEachNamespace(t *testing.T) {
	const long, short = 250 * time.Millisecond, defaultPatience
	for _, test := range []struct {
		name, requests string
		add            func(*Fair, Request)
		waits          []time.Duration
		crowded        bool
	}{
		{"one namespace", "xa1 xb1 xc1", (*Fair).Add, []time.Duration{long, short, short}, false},
		{"two namespaces", "xa1 ya1", (*Fair).Add, []time.Duration{long, long}, false},
		{"three namespaces", "xa1 ya1 za1", (*Fair).Add, []time.Duration{long, long, long}, true},
		{"backlog", "xa1 ya1 za1", (*Fair).AddBacklog, []time.Duration{short, short, short}, false},
		{"retries", "xa1 ya1 za1", func(q *Fair, r Request) { q.AddRateLimited(r); q.Add(r) }, []time.Duration{short, short, short}, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q, names := New(Options{Name: "test", PerTenant: 1, LivePatience: long}, unpaced), strings.Fields(test.requests)
				waits, began := make([]time.Duration, len(names)), time.Now()
				for i, name := range names {
					test.add(q, namespaced(name))
					request, _ := q.Get()
					go func() {
						_, _ = q.Run(request, func() (reconcile.Result, error) { time.Sleep(time.Second); return reconcile.Result{}, nil })
						waits[i] = time.Since(began)
					}()
					synctest.Wait()
				}
				if !q.Busy("x/a") || q.Busy("idle/a") != test.crowded {
					t.Errorf("busy for a tenant in work %v and for an idle one %v, want true and %v", q.Busy("x/a"), q.Busy("idle/a"), test.crowded)
				}
				if time.Sleep(crowdMemory); q.Busy("idle/a") {
					t.Error("work that hangs keeps the queue crowded")
				}
				time.Sleep(time.Second)
				if synctest.Wait(); !slices.Equal(waits, test.waits) || q.attended.total != 0 {
					t.Errorf("the workers waited %v, and %d still do; want %v and none", waits, q.attended.total, test.waits)
				}
			})
		})
	}
}
