package desired_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

const warmUp = 5 * time.Second

// holdingWorld has both holds on, the VMs a, b and c, and a pod on a.
func holdingWorld() *world {
	w := newWorld()
	w.Policy.Endpoints.WarmUp, w.Policy.Endpoints.AvoidMigrating = warmUp, new(true)
	for i, name := range []string{"a", "b", "c"} {
		w.run(name, "host", fmt.Sprint("10.0.0.", i+1))
	}
	w.place(ready("a"))
	w.settle()
	return w
}

// states lists the written endpoints as "vm conditions".
func (w *world) states() string {
	var found []string
	for _, slice := range w.Written {
		for _, e := range slice.Endpoints {
			state := e.TargetRef.Name
			for i, holds := range []*bool{e.Conditions.Ready, e.Conditions.Serving, e.Conditions.Terminating} {
				if *holds {
					state += []string{" ready", " serving", " terminating"}[i]
				}
			}
			found = append(found, strings.Replace(state, "ready serving", "ready", 1))
		}
	}
	slices.Sort(found)
	return strings.Join(found, ", ")
}

func TestHolds(t *testing.T) {
	type step struct {
		do   func(*world)
		want string
	}
	pods := func(pods ...model.Placement) func(*world) { return func(w *world) { w.place(pods...) } }
	wait := func(d time.Duration) func(*world) { return func(w *world) { w.Now = w.Now.Add(d) } }
	pause := func(vm string, is bool) func(*world) { return func(w *world) { w.vmis[vm].Paused = is } }
	migrate := func(vm string, m model.Migration) func(*world) { return func(w *world) { w.vmis[vm].Migration = m } }
	gain, warm := step{pods(ready("a"), ready("b")), "a ready, b"}, step{wait(warmUp), "a ready, b ready"}
	for name, steps := range map[string][]step{
		"a first pod waits":                 {gain, {wait(warmUp - time.Millisecond), "a ready, b"}, {wait(time.Millisecond), "a ready, b ready"}},
		"also with the tenant down":         {gain, {(*world).loseTenant, "a ready, b"}, warm},
		"each VM for its own time":          {gain, {func(w *world) { wait(time.Second)(w); w.place(ready("a"), ready("b"), ready("c")) }, "a ready, b, c"}, {wait(warmUp - time.Second), "a ready, b ready, c"}},
		"a clock that was ahead":            {gain, {wait(-time.Hour), "a ready, b ready"}},
		"not if no other is ready":          {gain, {pods(draining("a"), ready("b")), "a serving terminating, b ready"}, {pods(ready("a"), ready("b")), "a ready, b ready"}},
		"not once the setting is off":       {gain, {func(w *world) { w.Policy.Endpoints.WarmUp = 0 }, "a ready, b ready"}},
		"a VM that lost its pod waits anew": {gain, warm, {pods(ready("a")), "a ready"}, gain},

		"a migrating VM is avoided until it resumes": {gain, warm, {migrate("b", model.Leaving), "a ready, b"}, {migrate("b", model.Arrived), "a ready, b ready"}},
		"or fails, with the tenant down":             {gain, warm, {migrate("b", model.Leaving), "a ready, b"}, {(*world).loseTenant, "a ready, b"}, {migrate("b", model.NotMigrating), "a ready, b ready"}},
		"not if all migrate":                         {gain, warm, {migrate("b", model.Leaving), "a ready, b"}, {migrate("a", model.Leaving), "a ready, b ready"}},
		"a migrating VM goes before a cold one":      {gain, {migrate("a", model.Leaving), "a ready, b"}, {wait(warmUp), "a, b ready"}},
		"not without the setting":                    {gain, warm, {func(w *world) { w.Policy.Endpoints.AvoidMigrating = new(false); migrate("b", model.Leaving)(w) }, "a ready, b ready"}},

		"a paused VM is held, even the last":   {{pause("a", true), "a"}, {(*world).loseTenant, "a"}, {pause("a", false), "a ready"}},
		"and does not warm up again":           {gain, warm, {pause("b", true), "a ready, b"}, {pause("b", false), "a ready, b ready"}},
		"it ends another's warm-up":            {gain, {pause("a", true), "a, b ready"}},
		"it goes back to draining":             {{pods(draining("a")), "a serving terminating"}, {pause("a", true), "a terminating"}, {(*world).loseTenant, "a terminating"}, {pause("a", false), "a serving terminating"}},
		"it stays held while it is unreadable": {{pause("a", true), "a"}, {func(w *world) { w.run("a", "").Unreadable = true }, "a"}},
		"a VM that is being deleted drains":    {{func(w *world) { w.vmis["a"].Deleting = true }, "a serving terminating"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := holdingWorld()
			for i, step := range steps {
				step.do(w)
				w.settle()
				check(t, fmt.Sprint("after step ", i), w.states(), step.want)
				check(t, "writes of a second pass", w.settle(), nil)
			}
		})
	}
}

func TestAWarmUpAsksForARecheckAndLeavesNoTrace(t *testing.T) {
	w := holdingWorld()
	w.place(ready("a"), ready("b"))
	check(t, "at its start", sliceplan.Compute(w.View).Recheck, warmUp)
	w.settle()
	w.Now = w.Now.Add(time.Second)
	check(t, "a second later", sliceplan.Compute(w.View).Recheck, warmUp-time.Second)
	w.Now = w.Now.Add(warmUp)
	check(t, "writes at its end", w.settle(), []string{"update ipv4-0"})
	check(t, "afterwards", sliceplan.Compute(w.View).Recheck, 0)
	check(t, "annotations", w.Written[0].Annotations, nil)
}

func TestAnAdoptedEndpointDoesNotWarmUp(t *testing.T) {
	w := holdingWorld()
	w.addSlice("kccm", names.KCCMSliceManager)
	w.Written[1].Endpoints = []discoveryv1.Endpoint{{Addresses: []string{"10.0.0.2"}}}
	w.place(ready("a"), ready("b"), ready("c"))
	w.settle()
	check(t, "endpoints", w.states(), "a ready, b ready, c")
}

func TestHoldsNeverTakeTheLastReadyEndpoint(t *testing.T) {
	for seed := range uint64(100) {
		random, w := rand.New(rand.NewPCG(seed, 3)), holdingWorld()
		for range 30 {
			before, couldAnswer := w.states(), false
			var pods []model.Placement
			for _, name := range []string{"a", "b", "c"} {
				vmi, pod := w.vmis[name], []func(string) model.Placement{ready, ready, draining, unready}[random.IntN(4)](name)
				vmi.Paused, vmi.Migration = random.IntN(6) == 0, []model.Migration{model.NotMigrating, model.Leaving}[random.IntN(2)]
				pods, couldAnswer = append(pods, pod), couldAnswer || pod.Health == model.Ready && !vmi.Paused
			}
			w.place(pods...)
			w.Now = w.Now.Add(time.Duration(random.IntN(4)) * time.Second)
			w.settle()
			if strings.Contains(w.states(), "ready") != couldAnswer {
				t.Fatalf("seed %d: the endpoints are %q, though a VM could answer: %v", seed, w.states(), couldAnswer)
			}
			for _, note := range sliceplan.Compute(w.View).Families[0].Notes {
				if note.Reason == names.VMWarmingUp && strings.Contains(before, note.VM+" ready") {
					t.Fatalf("seed %d: %s was ready and warms up again", seed, note.VM)
				}
			}
			if writes := w.settle(); len(writes) > 0 {
				t.Fatalf("seed %d: a second pass wrote %v", seed, writes)
			}
		}
	}
}
