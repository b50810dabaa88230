package desired_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

const (
	warmUp     = 5 * time.Second
	healthPort = 32000
)

// holdingWorld has the VMs a, b and c, with a pod on a. No guest is within reach until a test has it answer.
type holdingWorld struct {
	*world
	results  map[netip.AddrPort]model.ProbeResult
	deleting map[string]bool
}

func newHoldingWorld() *holdingWorld {
	w := &holdingWorld{world: newWorld(), results: map[netip.AddrPort]model.ProbeResult{}, deleting: map[string]bool{}}
	w.Guests, w.Machines = w, w
	w.Policy.Endpoints.WarmUp, w.Policy.Endpoints.Cluster = warmUp, policy.ByNodes
	w.Service.Balancer.HealthCheckNodePort = healthPort
	for i, name := range []string{"a", "b", "c"} {
		w.run(name, "host", fmt.Sprint("10.0.0.", i+1)).Labels = w.WorkerSelector()
		w.nodes[name].BootID = "first"
	}
	w.place(ready("a"))
	w.settle()
	return w
}

func (w *holdingWorld) Result(probe model.Probe) model.ProbeResult {
	if result, found := w.results[probe.Target]; found {
		return result
	}
	return model.ProbeResult{Answer: model.NoAnswer}
}

func (w *holdingWorld) Deleting(vm string) (deleting, known bool) { return w.deleting[vm], true }

// states lists the written endpoints as "vm conditions", or as "vm reason" for a held one.
func (w *world) states() string {
	var found []string
	for _, slice := range w.Written {
		held := sliceplan.StoredHolds(slice)
		for _, e := range slice.Endpoints {
			state := e.TargetRef.Name
			for i, holds := range []*bool{e.Conditions.Ready, e.Conditions.Serving, e.Conditions.Terminating} {
				if *holds {
					state += []string{" ready", " serving", " terminating"}[i]
				}
			}
			if cause := held[e.TargetRef.Name]; cause.Exists() {
				state += " " + string(cause.Reason)
			}
			found = append(found, strings.Replace(state, "ready serving", "ready", 1))
		}
	}
	slices.Sort(found)
	return strings.Join(found, ", ")
}

type action = func(*holdingWorld)

// step is a change, and the endpoints that are written after it.
type step struct {
	do   action
	want string
}

func all(actions ...action) action {
	return func(w *holdingWorld) {
		for _, do := range actions {
			do(w)
		}
	}
}

func pods(placed ...model.Placement) action { return func(w *holdingWorld) { w.place(placed...) } }
func wait(d time.Duration) action           { return func(w *holdingWorld) { w.Now = w.Now.Add(d) } }
func tenantDown(w *holdingWorld)            { w.loseTenant() }
func clusterPolicy(w *holdingWorld)         { w.Service.Balancer.Local = false }

func editVMI(vm string, edit func(*model.VMI)) action {
	return func(w *holdingWorld) { edit(w.vmis[vm]) }
}

func pause(vm string, is bool) action { return editVMI(vm, func(vmi *model.VMI) { vmi.Paused = is }) }

func failProbe(vm string, fails bool) action {
	return editVMI(vm, func(vmi *model.VMI) { vmi.NotReady = fails })
}

func migrate(vm string, stage model.Migration) action {
	return editVMI(vm, func(vmi *model.VMI) { vmi.Migration = stage })
}

// behindPods puts each VM behind a launcher with the address that it has.
func behindPods(w *holdingWorld) {
	for name, vmi := range w.vmis {
		network := &vmi.Networks[0]
		network.BehindPod, network.Inner = true, []netip.Prefix{netip.MustParsePrefix("10.0.2.0/24")}
		w.launch(name, "launcher-"+name, vmi.Host, network.Addresses[0].IP.String())
	}
}

func exclude(node string) action { return func(w *holdingWorld) { w.nodes[node].Excluded = true } }

func restart(vm string) action {
	return func(w *holdingWorld) {
		vmi := w.run(vm, "other-host", "10.0.0.9")
		vmi.UID, vmi.Created, vmi.Labels = "second", w.Now.Unix(), w.WorkerSelector()
	}
}

// answer has a guest answer on a port from now on. With NoAnswer it falls silent.
func answer(vm string, port uint16, given model.Answer) action {
	return func(w *holdingWorld) {
		w.Now = w.Now.Add(time.Millisecond)
		target := netip.AddrPortFrom(w.vmis[vm].Networks[0].Addresses[0].IP, port)
		result := w.results[target]
		if result.Answer != given {
			result.Answer, result.Since = given, w.Now
		}
		if result.Answers() {
			result.LastAnswered, result.Usual = w.Now, max(result.Usual, given)
		}
		w.results[target] = result
	}
}

func proxy(vm string, given model.Answer) action { return answer(vm, model.ProxyHealthPort, given) }

// restartKvfleet forgets every result.
func restartKvfleet(w *holdingWorld) { w.Guests, w.Machines = nil, nil }

func askAgain(w *holdingWorld) {
	clear(w.results)
	w.Guests = w
}

const bothReady = "a ready, b ready"

var (
	gain = step{pods(ready("a"), ready("b")), "a ready, b VMWarmingUp"}
	warm = step{wait(warmUp), bothReady}
)

func runSteps(t *testing.T, tests map[string][]step) {
	t.Helper()
	for name, steps := range tests {
		t.Run(name, func(t *testing.T) {
			w := newHoldingWorld()
			for i, step := range steps {
				step.do(w)
				w.settle()
				check(t, fmt.Sprint("after step ", i), w.states(), step.want)
				check(t, "writes of a second pass", w.settle(), nil)
			}
		})
	}
}

func TestWarmUp(t *testing.T) {
	const refusing = "a ready, b ProxyNotReady"
	unavailable := step{all(answer("b", healthPort, model.Unavailable), wait(time.Hour)), refusing}
	runSteps(t, map[string][]step{
		"a first pod waits":         {gain, {wait(warmUp - 1), gain.want}, {wait(1), bothReady}},
		"also with the tenant down": {gain, {tenantDown, gain.want}, warm},
		"each VM for its own time": {
			gain,
			{all(wait(time.Second), pods(ready("a"), ready("b"), ready("c"))), gain.want + ", c VMWarmingUp"},
			{wait(warmUp - time.Second), bothReady + ", c VMWarmingUp"},
		},
		"a clock that was ahead": {gain, {wait(-time.Hour), bothReady}},
		"not if no other is ready": {
			gain,
			{pods(draining("a"), ready("b")), "a serving terminating, b ready"},
			{pods(ready("a"), ready("b")), bothReady},
		},
		"not once the setting is off": {
			gain,
			{func(w *holdingWorld) { w.Policy.Endpoints.WarmUp = 0 }, bothReady},
		},
		"a VM that lost its pod waits anew": {gain, warm, {pods(ready("a")), "a ready"}, gain},
		"no longer than its kube-proxy":     {gain, {answer("b", healthPort, model.OK), bothReady}},
		"as long as its kube-proxy":         {gain, unavailable, {answer("b", healthPort, model.OK), bothReady}},
		"across a restart of kvfleet":       {gain, unavailable, {restartKvfleet, refusing}},
		"unless the checks are turned off": {
			gain, unavailable, {func(w *holdingWorld) { w.Policy.Endpoints.HealthChecks = false }, bothReady},
		},
		"a refusal does not tell": {gain, {answer("b", healthPort, model.Refused), gain.want}, warm},
		"a VM that joins a Cluster twin waits for kube-proxy's own port": {
			{clusterPolicy, "a ready, b VMWarmingUp, c VMWarmingUp"},
			{all(proxy("b", model.OK), wait(time.Second)), bothReady + ", c VMWarmingUp"},
		},
	})
}

func TestHoldsByTheVMI(t *testing.T) {
	const avoided, failing = "a ready, b VMMigrating", "a ready, b VMNotReady"
	avoid := func(is bool) action { return func(w *holdingWorld) { w.Policy.Endpoints.AvoidMigrating = &is } }
	leave := step{all(behindPods, migrate("b", model.Leaving)), avoided}
	justMigrated := func(w *holdingWorld) { w.vmis["b"].MigrationEnded = w.Now.Unix() }
	deleteVMI := func(vm string) action { return editVMI(vm, func(vmi *model.VMI) { vmi.Deleting = true }) }
	runSteps(t, map[string][]step{
		"a VM that changes its address is avoided until it resumes": {
			gain, warm, leave, {migrate("b", model.Arrived), bothReady},
		},
		"or fails, with the tenant down": {
			gain, warm, leave, {tenantDown, avoided}, {migrate("b", model.NotMigrating), bothReady},
		},
		"not if all migrate":         {gain, warm, leave, {migrate("a", model.Leaving), bothReady}},
		"not if the setting says so": {gain, warm, leave, {avoid(false), bothReady}},
		"one that keeps its address only by the setting": {
			gain, warm, {migrate("b", model.Leaving), bothReady}, {avoid(true), avoided},
		},
		"a migrating VM goes before a cold one": {
			gain, {all(behindPods, migrate("a", model.Leaving)), gain.want}, {wait(warmUp), "a VMMigrating, b ready"},
		},
		"a paused VM is held, even the last": {
			{pause("a", true), "a VMPaused"}, {tenantDown, "a VMPaused"}, {pause("a", false), "a ready"},
		},
		"and does not warm up again": {
			gain,
			warm,
			{pause("b", true), "a ready, b VMPaused"},
			{pause("b", false), bothReady},
		},
		"it ends another's warm-up": {gain, {pause("a", true), "a VMPaused, b ready"}},
		"it goes back to draining": {
			{all(pods(draining("a")), pause("a", true)), "a terminating VMPaused"},
			{all(tenantDown, pause("a", false)), "a serving terminating"},
		},
		"it stays held while it is unreadable": {
			{pause("a", true), "a VMPaused"},
			{func(w *holdingWorld) { w.run("a", "").Unreadable = true }, "a VMPaused"},
		},
		"a VM that is not ready": {gain, warm, {failProbe("b", true), failing}, {failProbe("b", false), bothReady}},
		"but not the last":       {{failProbe("a", true), "a ready"}},
		"nor around a migration": {
			gain, warm,
			{all(failProbe("b", true), migrate("b", model.Leaving)), bothReady},
			{all(migrate("b", model.NotMigrating), justMigrated), bothReady},
			{wait(30 * time.Second), failing},
		},
		"unless it was so before": {
			gain,
			warm,
			{failProbe("b", true), failing},
			{migrate("b", model.Leaving), failing},
		},
		"a VM that shuts down is not even serving": {
			gain, warm, {deleteVMI("b"), "a ready, b VMDeleting"}, {deleteVMI("a"), bothReady},
		},
		"a VM that is evacuated": {
			gain, warm, {editVMI("b", func(vmi *model.VMI) { vmi.Evacuating = true }), "a ready, b VMEvacuating"},
		},
	})
}

func TestHoldsOfALeavingVM(t *testing.T) {
	const isExcluded, drained = "a ready, b NodeExcluded", "a ready, b MachineDeleting"
	deleteMachine := func(vm string, is bool) action { return func(w *holdingWorld) { w.deleting[vm] = is } }
	deleteCluster := func(w *holdingWorld) { w.BeingDeleted = true }
	runSteps(t, map[string][]step{
		"an excluded Node":           {gain, warm, {exclude("b"), isExcluded}, {tenantDown, isExcluded}},
		"unless it has the only pod": {gain, warm, {exclude("b"), isExcluded}, {pods(ready("b")), "b ready"}},
		"from a twin's first write on": {
			{pods(), ""}, {all(exclude("b"), pods(ready("a"), ready("b"))), isExcluded},
		},
		"a Machine that is being deleted": {
			gain, warm, {deleteMachine("b", true), drained}, {deleteMachine("b", false), bothReady},
		},
		"also until the Machines are listed": {
			gain,
			warm,
			{deleteMachine("b", true), drained},
			{restartKvfleet, drained},
		},
		"but not with its whole Cluster": {
			gain, warm, {all(deleteCluster, deleteMachine("b", true)), bothReady},
		},
		"unless it was being deleted before": {
			gain, warm, {deleteMachine("b", true), drained}, {all(deleteCluster, deleteMachine("a", true)), drained},
		},
		"it serves until its replacement is warm": {
			gain, {deleteMachine("a", true), gain.want}, {wait(warmUp), "a MachineDeleting, b ready"},
		},
	})
}

func TestHoldOfARestartedVM(t *testing.T) {
	const booting = "a ready, b VMRestarted"
	stop := step{func(w *holdingWorld) { delete(w.vmis, "b") }, "a ready"}
	start := step{all(restart("b"), wait(time.Minute)), booting}
	report := func(w *holdingWorld) { w.nodes["b"].BootID = "second" }
	runSteps(t, map[string][]step{
		"it waits for its Node, and then warms up": {gain, warm, stop, start, {report, gain.want}, warm},
		"also if kvfleet missed the stop":          {gain, warm, start},
		"or for its health check": {
			gain, warm, stop, start, {answer("b", healthPort, model.OK), bothReady}, {askAgain, bothReady},
		},
		"with the tenant down": {
			gain,
			warm,
			start,
			{tenantDown, booting},
			{proxy("b", model.OK), bothReady},
		},
		"not for ever":          {gain, warm, start, {wait(10 * time.Minute), gain.want}, warm},
		"not if it is the last": {{restart("a"), "a ready"}},
		"a guest that reboots in its VMI is not held": {gain, warm, {report, bothReady}},
		"a Cluster twin whose tenant is down takes the running workers": {
			{all(clusterPolicy, func(w *holdingWorld) { delete(w.vmis, "b"); delete(w.vmis, "c") }), "a ready"},
			{all(restart("b"), tenantDown), "a ready"},
			{func(w *holdingWorld) { delete(w.vmis, "a") }, "b ready"},
		},
		"a Local one does not": {{all(tenantDown, func(w *holdingWorld) { delete(w.vmis, "a") }), ""}},
	})
}

func TestHoldOfASilentVM(t *testing.T) {
	const held = "a ready, b VMSilent"
	answering := step{all(proxy("a", model.OK), proxy("b", model.OK)), bothReady}
	freeze := step{all(proxy("b", model.NoAnswer), proxy("a", model.OK)), held}
	runSteps(t, map[string][]step{
		"it is held once another has answered since": {
			gain, warm, answering,
			{proxy("b", model.NoAnswer), bothReady},
			{proxy("a", model.OK), held},
			{proxy("b", model.OK), bothReady},
		},
		"with the tenant down": {gain, warm, answering, {tenantDown, bothReady}, freeze},
		"the silence of all changes nothing, nor does its end": {
			gain, warm, answering,
			{all(proxy("b", model.NoAnswer), proxy("a", model.NoAnswer)), bothReady},
			{proxy("a", model.OK), bothReady},
			{wait(4 * time.Second), held},
		},
		"a refusal is an answer": {
			gain,
			warm,
			answering,
			{all(proxy("b", model.Refused), proxy("a", model.OK)), bothReady},
		},
		"but not that of a guest that is booting": {
			gain, warm, answering, freeze, {proxy("b", model.Refused), held}, {wait(2 * time.Minute), bothReady},
		},
		"a guest without kube-proxy is back when it refuses": {
			gain, warm, {all(proxy("a", model.OK), proxy("b", model.Refused)), bothReady},
			freeze, {proxy("b", model.Refused), bothReady},
		},
		"the hold and the usual answer outlive a restart": {
			gain, warm, answering, freeze,
			{all(restartKvfleet, tenantDown), held},
			{askAgain, held},
			{proxy("b", model.Refused), held},
			{proxy("b", model.OK), bothReady},
		},
		"it takes no last endpoint":                   {gain, warm, answering, freeze, {pods(ready("b")), "b ready"}},
		"a guest that has never answered is not held": {gain, warm, {proxy("a", model.OK), bothReady}},
		"turning the checks off ends it": {
			gain,
			warm,
			answering,
			freeze,
			{func(w *holdingWorld) { w.Policy.Endpoints.HealthChecks = false }, bothReady},
		},
	})
}

func TestOnlyHealthPortsOfEndpointsAreAsked(t *testing.T) {
	w := newHoldingWorld()
	probes := func() (found []string) {
		for _, probe := range sliceplan.Compute(w.View).Probes {
			found = append(found, probe.Target.String())
		}
		slices.Sort(found)
		return found
	}
	gain.do(w)
	w.settle()
	check(t, "around a first pod", probes(), []string{"10.0.0.1:10256", "10.0.0.2:10256", "10.0.0.2:32000"})
	warm.do(w)
	check(t, "afterwards", probes(), []string{"10.0.0.1:10256", "10.0.0.2:10256"})
	w.vmis["a"].Networks[0].Ports = []model.ForwardedPort{{Port: 30080}}
	check(t, "beside a launcher that keeps the port", probes(), []string{"10.0.0.2:10256"})
	w.Policy.Endpoints.HealthChecks = false
	check(t, "with the checks off", probes(), nil)
}

func TestClosedNodePortsAreReported(t *testing.T) {
	closed := all(behindPods, proxy("a", model.OK), answer("a", healthPort, model.Refused))
	toldBeforeARestart := func(w *holdingWorld) {
		all(closed, wait(time.Minute))(w)
		told := sliceplan.Compute(w.View).Families[0].NodePortsClosed
		w.Service.Conditions = []metav1.Condition{{Type: names.DegradedCondition, Message: told.Message}}
		all(proxy("a", model.Pending), answer("a", healthPort, model.Pending))(w)
	}
	for name, test := range map[string]struct {
		do   action
		want bool
	}{
		"kube-proxy runs, and its port stays closed": {all(closed, wait(time.Minute)), true},
		"it may not know the Service yet":            {closed, false},
		"the port has opened": {
			do:   all(closed, answer("a", healthPort, model.OK), wait(time.Minute)),
			want: false,
		},
		"kube-proxy does not run":               {all(closed, proxy("a", model.Refused), wait(time.Minute)), false},
		"after a restart, before any answer":    {toldBeforeARestart, true},
		"after a restart, at the first refusal": {all(toldBeforeARestart, closed), true},
		"after a restart, with the port open":   {all(toldBeforeARestart, answer("a", healthPort, model.OK)), false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newHoldingWorld()
			test.do(w)
			check(t, "reported", sliceplan.Compute(w.View).Families[0].NodePortsClosed.Exists(), test.want)
		})
	}
}

func TestAWarmUpAsksForARecheckAndLeavesNoTrace(t *testing.T) {
	w := newHoldingWorld()
	w.place(ready("a"), ready("b"))
	check(t, "at its start", sliceplan.Compute(w.View).Recheck, warmUp)
	w.settle()
	w.Now = w.Now.Add(time.Second)
	check(t, "a second later", sliceplan.Compute(w.View).Recheck, warmUp-time.Second)
	w.Now = w.Now.Add(warmUp)
	check(t, "writes at its end", w.settle(), []string{"update ipv4-0"})
	check(t, "afterwards", sliceplan.Compute(w.View).Recheck, 0)
	delete(w.Written[0].Annotations, names.BootsAnnotation)
	check(t, "annotations", w.Written[0].Annotations, nil)
}

func TestHoldsThatAnEarlierReleaseStoredGoOn(t *testing.T) {
	w := newHoldingWorld()
	gain.do(w)
	w.settle()
	w.Written[0].Annotations = map[string]string{"kvfleet.io/warming": "b=2025-12-31T23:59:56.5Z"}
	check(t, "the rest of the warm-up", sliceplan.Compute(w.View).Recheck, 1500*time.Millisecond)
}

func TestAnAdoptedEndpointDoesNotWarmUp(t *testing.T) {
	w := newHoldingWorld()
	w.addSlice("kccm", names.KCCMSliceManager)
	w.Written[1].Endpoints = []discoveryv1.Endpoint{{Addresses: []string{"10.0.0.2"}}}
	w.place(ready("a"), ready("b"), ready("c"))
	w.settle()
	check(t, "endpoints", w.states(), bothReady+", c VMWarmingUp")
}

func TestRoutineWorkGivesOnlyRoutineSkips(t *testing.T) {
	for name, test := range map[string]struct {
		do      action
		routine bool
	}{
		"a worker is removed": {func(w *holdingWorld) { delete(w.vmis, "b") }, true},
		"it has stopped":      {editVMI("b", func(vmi *model.VMI) { vmi.Running = false }), true},
		"it has no address yet": {
			do:      all(restart("b"), editVMI("b", func(vmi *model.VMI) { vmi.Networks[0].Addresses = nil })),
			routine: true,
		},
		"it has lost its label": {editVMI("b", func(vmi *model.VMI) { vmi.Labels = nil }), false},
		"a Node has never had a VM": {
			do: func(w *holdingWorld) {
				delete(w.vmis, "c")
				w.place(ready("a"), ready("c"))
			},
			routine: false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newHoldingWorld()
			gain.do(w)
			w.settle()
			test.do(w)
			w.settle()
			skips := sliceplan.Compute(w.View).Families[0].Skips
			check(t, "skips", len(skips), 1)
			check(t, "routine", skips[0].Routine(), test.routine)
		})
	}
}

func TestHoldsNeverTakeTheLastReadyEndpoint(t *testing.T) {
	for seed := range uint64(100) {
		random, w := rand.New(rand.NewPCG(seed, 3)), newHoldingWorld()
		behindPods(w)
		sometimes := func() bool { return random.IntN(5) == 0 }
		for range 30 {
			before, couldAnswer := w.states(), false
			var placed []model.Placement
			for _, name := range []string{"a", "b", "c"} {
				vmi := w.vmis[name]
				vmi.Paused, vmi.NotReady = sometimes(), sometimes()
				vmi.Deleting, vmi.Evacuating = sometimes(), sometimes()
				vmi.Migration = []model.Migration{model.NotMigrating, model.Leaving}[random.IntN(2)]
				w.nodes[name].Excluded, w.deleting[name] = sometimes(), sometimes()
				w.nodes[name].Ready = corev1.ConditionTrue
				proxy(name, model.Answer(random.IntN(int(model.OK)+1)))(w)
				answer(name, healthPort, model.Answer(random.IntN(int(model.OK)+1)))(w)
				pod := []func(string) model.Placement{ready, ready, draining, unready}[random.IntN(4)](name)
				placed = append(placed, pod)
				couldAnswer = couldAnswer || (pod.Health == model.Ready && !vmi.Paused)
			}
			w.place(placed...)
			w.Now = w.Now.Add(time.Duration(random.IntN(4)) * time.Second)
			w.settle()
			if strings.Contains(w.states(), " ready") != couldAnswer {
				t.Fatalf("seed %d: the endpoints are %q, though a VM could answer: %v", seed, w.states(), couldAnswer)
			}
			for _, name := range []string{"a", "b", "c"} {
				if strings.Contains(before, name+" ready") && strings.Contains(w.states(), name+" VMWarmingUp") {
					t.Fatalf("seed %d: %s was ready and warms up again", seed, name)
				}
			}
			if writes := w.settle(); len(writes) > 0 {
				t.Fatalf("seed %d: a second pass wrote %v", seed, writes)
			}
		}
	}
}
