package queue

import (
	"strings"
	"testing"
	"time"
)

func TestAKeyThatHangsFreesItsWorkerAndItsErrorStillCounts(t *testing.T) {
	withFixture(t, Options{Workers: 1, PerTenant: 1}, func(f *fixture) {
		f.add("a1 b1")
		f.expect("a1")
		if !f.queue.Busy() {
			f.Error("the queue is not busy while a key runs")
		}
		f.expectAfter(workerTimeout, "b1")
		time.Sleep(time.Minute)
		if f.queue.Busy() {
			f.Error("keys that hang keep the queue busy")
		}
		f.finish("a1", Result{Err: errFailed})
		f.expectAfter(retryBackoff.Duration, "a1")

		f.finish("b1", Result{}) // its worker must not be freed a second time
		f.add("c1")
		f.expectAfter(workerTimeout, "c1")
	})
}

func TestOnlySomeOfTheBacklogRunsAtOnce(t *testing.T) {
	withFixture(t, Options{Workers: 16, PerTenant: 1, MaxBacklog: 2}, func(f *fixture) {
		f.addBacklog("xa1 xb1 xc1 ya1 za1 wa1 va1")
		f.expect("xa1 xb1 xc1 ya1") // the namespace x counts once

		f.add("ua1")
		f.expect("ua1")
		f.finish("ua1", Result{})
		f.finish("xb1", Result{})
		f.expect("")

		f.finish("ya1", Result{})
		f.expect("za1")
		f.expectAfter(backlogTimeout, "va1 wa1") // the others hang

		for key := range strings.FieldsSeq("xa1 xc1 za1 wa1 va1") {
			f.finish(key, Result{})
		}
		if counted := f.queue.runningBacklog; counted.total != 0 || len(counted.byNamespace) > 0 {
			f.Errorf("%+v still counts, want nothing", counted)
		}
	})
}

func TestAFewChangesOfEachNamespaceKeepTheirWorkersLonger(t *testing.T) {
	const long, short = 250 * time.Millisecond, workerTimeout
	afterAFailure := func(f *fixture, key string) {
		f.add(key)
		f.expect(key)
		f.add(key)
		f.finish(key, Result{Err: errFailed})
	}
	behindANeighbour := func(neighbour string) func(*fixture, string) {
		return func(f *fixture, key string) {
			f.finish("za1", Result{})
			f.add(neighbour)
			f.expect(neighbour)
			f.add(key)
		}
	}
	for _, test := range []struct {
		name string
		add  func(f *fixture, key string)
		want time.Duration
	}{
		{"a change", (*fixture).add, long},
		{"a change beside one of another namespace", behindANeighbour("ya1"), long},
		{"a second change in the namespace", behindANeighbour("xb1"), short},
		{"the backlog", (*fixture).addBacklog, short},
		{"a retry", afterAFailure, short},
	} {
		t.Run(test.name, func(t *testing.T) {
			withFixture(t, Options{Workers: 2, PerTenant: 1, ChangeTimeout: long}, func(f *fixture) {
				f.add("za1") // takes the other worker
				f.expect("za1")
				test.add(f, "xa1")
				f.expect("xa1")
				f.add("wa1")
				f.expectAfter(test.want, "wa1")
			})
		})
	}
}
