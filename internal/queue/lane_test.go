package queue

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"
)

const perSecond, burst = 10, 20

// overspend charges so many writes to a full budget that the next one has to wait for that time.
func overspend(budget *Budget, wait time.Duration) {
	budget.Charge(burst+int(wait.Seconds()*perSecond), perSecond, burst)
}

func TestABurstIsFreeAndFurtherWritesWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var budget Budget
		if budget.Charge(burst, perSecond, burst) {
			t.Error("the burst is throttled")
		}
		if !budget.Charge(3*burst, perSecond, burst) || budget.Delay() != 6*time.Second {
			t.Errorf("after 60 further writes the delay is %v, want 6s", budget.Delay())
		}
		if budget.Charge(1, 61, burst); budget.Delay() != time.Second {
			t.Errorf("under a rate of 61 the delay for 61 writes is %v, want 1s", budget.Delay())
		}
	})
}

func TestATenantOverItsRateWaitsAlone(t *testing.T) {
	withFixture(t, onePerTenant, func(f *fixture) {
		overspend(f.tenant("a").WriteBudget(), time.Second)
		f.add("a1 b1")
		f.expect("b1")
		f.expectAfter(time.Second, "a1")
		if waited := time.Since(f.lastRun("a1").Changed); waited != time.Second {
			f.Errorf("the change lies %v back, want 1s", waited)
		}
	})
}

func TestALanesBudgetHoldsUpOnlyItsOwnQueue(t *testing.T) {
	withFixture(t, onePerTenant, func(twins *fixture) {
		slices := newFixture(twins.T, onePerTenant)
		slices.tenants = twins.tenants
		twins.add("a1")
		twins.expect("a1")
		overspend(twins.lastRun("a1").LaneBudget, time.Second)
		twins.finish("a1", Result{Err: errFailed})

		time.Sleep(500 * time.Millisecond)
		twins.add("a2")
		slices.add("a2")
		slices.expect("a2")
		twins.expectAfter(500*time.Millisecond, "a2") // ahead of the retry, which has waited longer
	})
}

func TestAnEmptyLaneStaysUntilItsBudgetHasRefilled(t *testing.T) {
	withFixture(t, onePerTenant, func(f *fixture) {
		f.add("a1")
		f.expect("a1")
		overspend(f.lastRun("a1").LaneBudget, time.Second)
		f.finish("a1", Result{})
		f.add("a2")
		f.expectAfter(time.Second, "a2")
		f.finish("a2", Result{})
		time.Sleep(burst / perSecond * time.Second)
		f.expectNoLanes()
	})
}

// A tenant holds all its caches, so a queue that kept it would keep those too.
func TestNoTimerKeepsADepartedTenant(t *testing.T) {
	for name, finish := range map[string]func(*testTenant, Attempt) Result{
		"a recheck": func(*testTenant, Attempt) Result {
			return Result{RequeueAfter: time.Hour}
		},
		"a retry": func(*testTenant, Attempt) Result {
			return Result{Err: errFailed, RetryAfter: time.Hour}
		},
		"the tenant's budget": func(tenant *testTenant, _ Attempt) Result {
			overspend(tenant.WriteBudget(), time.Hour)
			return Result{Err: errFailed}
		},
		"the budget of an empty lane": func(_ *testTenant, attempt Attempt) Result {
			overspend(attempt.LaneBudget, time.Hour)
			return Result{}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				runs := 0
				q := New(onePerTenant, func(tenant *testTenant, _ string, attempt Attempt) Result {
					runs++
					return finish(tenant, attempt)
				})
				tenant := newTenant(t.Context(), "a")
				reference := weak.Make(tenant)
				q.Add(tenant, "a1", time.Now())
				time.Sleep(time.Second)
				tenant.leave()
				q.Add(tenant, "a2", time.Now())

				// The runtime drops a stopped timer from its heap when an earlier timer fires.
				time.Sleep(time.Second)
				runtime.GC()
				if reference.Value() != nil {
					t.Error("the tenant is still in memory")
				}
				time.Sleep(2 * time.Hour)
				synctest.Wait()
				if runs != 1 || len(q.lanes) > 0 {
					t.Errorf("%d keys ran and %d lanes are left, want 1 and 0", runs, len(q.lanes))
				}
			})
		})
	}
}

func TestTheWriteRateHoldsForATenantThatReturns(t *testing.T) {
	withFixture(t, onePerTenant, func(f *fixture) {
		f.add("a1")
		f.expect("a1")
		overspend(f.tenant("a").WriteBudget(), time.Minute)
		f.finish("a1", Result{RequeueAfter: time.Hour})
		f.tenant("a").leave()
		delete(f.tenants, "a")

		f.add("a1")
		f.expect("a1")
		overspend(f.tenant("a").WriteBudget(), time.Second)
		f.finish("a1", Result{})
		f.add("a2")
		f.expectAfter(time.Second, "a2")
	})
}

func TestTheKeysOfATenantThatLeavesWhileOneRunsAreDropped(t *testing.T) {
	withFixture(t, onePerTenant, func(f *fixture) {
		f.add("a1 a2")
		f.expect("a1")
		f.tenant("a").leave()
		f.finish("a1", Result{})
		f.expect("")
		f.expectNoLanes()
	})
}
