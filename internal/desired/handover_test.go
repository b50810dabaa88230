package desired_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// dataPlane follows a twin's slices with the faults of Cilium and of kube-vip.
type dataPlane struct {
	// backends loses each address that leaves a slice, even if another slice has it.
	backends map[string]bool
	// lastWritten is the number of endpoints in the slice of the latest event.
	lastWritten int
}

func newDataPlane(w *world) *dataPlane {
	return &dataPlane{backends: w.listedAddresses(), lastWritten: 1}
}

func (w *world) listedAddresses() map[string]bool {
	listed := map[string]bool{}
	for _, slice := range w.Written {
		for _, e := range slice.Endpoints {
			listed[e.Addresses[0]] = true
		}
	}
	return listed
}

// write applies one change to the world and to the data plane.
func (d *dataPlane) write(t *testing.T, w *world, change diff.Change) {
	t.Helper()
	for _, slice := range w.Written {
		if slice.Name != change.Slice.Name {
			continue
		}
		if change.Verb == diff.Delete && len(slice.Endpoints) > 0 {
			t.Errorf("%s was deleted with its endpoints in it", slice.Name)
		}
		for _, e := range slice.Endpoints {
			delete(d.backends, e.Addresses[0])
		}
	}
	w.apply(change)
	d.lastWritten = len(change.Slice.Endpoints)
	for _, e := range change.Slice.Endpoints {
		d.backends[e.Addresses[0]] = true
	}
}

// settle writes until nothing is left to do. After each write, crashes may drop the rest of the round.
func (d *dataPlane) settle(t *testing.T, w *world, crashes func() bool) {
	t.Helper()
	w.writeTwin()
	for round := 0; len(w.changes()) > 0; round++ {
		if round == 100 {
			t.Fatal("the writes do not end")
		}
		for _, change := range w.changes() {
			d.write(t, w, change)
			if crashes() {
				break
			}
		}
	}
	check(t, "backends", d.backends, w.listedAddresses())
}

func never() bool  { return false }
func always() bool { return true }

// selectorWorld has a Cluster twin with a selector, and Kubernetes' slice for it.
func selectorWorld() *holdingWorld {
	w := newHoldingWorld()
	w.Written, w.Service.Balancer.Local, w.Policy.Endpoints.Cluster = nil, false, policy.BySelector
	w.writeTwin()
	w.addSelectorSlice("first")
	return w
}

func (w *holdingWorld) addSelectorSlice(suffix string) {
	w.addSlice(suffix, names.SelectorManager)
	slice := w.Written[slices.IndexFunc(w.Written, func(s *discoveryv1.EndpointSlice) bool {
		return s.Name == w.Twin.Name+"-"+suffix
	})]
	slice.Endpoints = nil
	for _, vm := range slices.Sorted(maps.Keys(w.vmis)) {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{w.vmis[vm].Networks[0].Addresses[0].IP.String()},
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: "launcher-" + vm},
		})
	}
}

func byPolicy(backends policy.Backends) action {
	return func(w *holdingWorld) { w.Policy.Endpoints.Cluster = backends }
}

func TestATakeoverKeepsTheEndpointsWhileNoKubeletReports(t *testing.T) {
	w := selectorWorld()
	before := w.listedAddresses()
	for _, node := range w.nodes {
		node.Ready = corev1.ConditionUnknown
	}
	w.Policy.Endpoints.Cluster = policy.ByNodes
	w.settle()
	check(t, "selector", w.Twin.Spec.Selector, nil)
	check(t, "addresses", w.listedAddresses(), before)
}

func TestNoHandoverLeavesADataPlaneDark(t *testing.T) {
	second := func(manager string) action {
		return func(w *holdingWorld) { w.addSlice("second", manager, names.ServiceNameLabel) }
	}
	toNodes := all(byPolicy(policy.ByNodes), func(w *holdingWorld) { w.settle() })
	for name, change := range map[string]action{
		"from a selector":                byPolicy(policy.ByNodes),
		"from Cluster to Local":          func(w *holdingWorld) { w.Service.Balancer.Local = true },
		"with a late slice of its own":   all(toNodes, func(w *holdingWorld) { w.addSelectorSlice("late") }),
		"with a mirror":                  all(toNodes, second(names.MirrorManager)),
		"with a slice of KCCM's":         all(toNodes, second(names.KCCMSliceManager)),
		"to a selector":                  all(toNodes, byPolicy(policy.BySelector), second(names.SelectorManager)),
		"to another controller":          all(toNodes, byPolicy(policy.External), second("someone")),
		"from a selector to another one": all(byPolicy(policy.External), second("someone")),
	} {
		for mode, crashes := range map[string]func() bool{"at once": never, "with a crash after each write": always} {
			t.Run(name+" "+mode, func(t *testing.T) {
				w := selectorWorld()
				change(w)
				plane := newDataPlane(w.world)
				plane.settle(t, w.world, crashes)
				// A slice that is given back empty is Kubernetes' own to delete.
				w.Written = slices.DeleteFunc(w.Written, func(slice *discoveryv1.EndpointSlice) bool {
					manager := slice.Labels[discoveryv1.LabelManagedBy]
					return len(slice.Endpoints) == 0 && manager == names.SelectorManager
				})
				check(t, "slices", len(w.Written), 1)
				check(t, "the last event has endpoints", plane.lastWritten > 0, true)
				check(t, "pending writes", w.Written[0].Annotations[names.PendingWritesAnnotation], "")
			})
		}
	}
}

func TestEndpointsThatMoveBetweenSlicesStayBackends(t *testing.T) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, w := rand.New(rand.NewPCG(seed, 4)), mailWorld()
			plane := newDataPlane(w.world)
			for range 10 {
				w.Pods = nil
				addresses := random.Perm(3)
				for i, vm := range []string{"a", "b", "c"} {
					w.run(vm, "host", fmt.Sprint("10.0.0.", addresses[i]+1))
					ports := [][]string{nil, {"smtp"}, {"imap"}, {"smtp", "imap"}}[random.IntN(4)]
					w.Pods = append(w.Pods, podWith(ready(vm), ports...))
				}
				plane.settle(t, w.world, func() bool { return random.IntN(2) == 0 })
			}
		})
	}
}

func TestASelectorsSliceIsTakenOverAndGivenBackInPlace(t *testing.T) {
	w := selectorWorld()
	manager := func() string { return w.Written[0].Labels[discoveryv1.LabelManagedBy] }
	w.Policy.Endpoints.Cluster = policy.ByNodes
	check(t, "writes to take it over", w.settle(), []string{"update first"})
	check(t, "no VM warms up", w.states(), "a ready, b ready, c ready")

	w.Policy.Endpoints.Cluster = policy.BySelector
	w.settle()
	check(t, "while Kubernetes may write another", manager(), names.SliceManager)
	check(t, "recheck", sliceplan.Compute(w.View).Recheck, 2*time.Second)
	w.Now = w.Now.Add(2 * time.Second)
	check(t, "writes to give it back", w.settle(), []string{"update first"})
	check(t, "manager", manager(), names.SelectorManager)
	check(t, "endpoints", len(w.Written[0].Endpoints), 3)
}

func TestASliceThatWasTakenOverIsKubernetesOwnWhenItIsDeleted(t *testing.T) {
	w := selectorWorld()
	w.Policy.Endpoints.Cluster = policy.ByNodes
	w.settle()
	w.Policy.Endpoints.Cluster = policy.External
	w.addSlice("other", "someone")
	for _, change := range w.changes() {
		w.apply(change)
	}
	check(t, "manager of the emptied slice", w.Written[0].Labels[discoveryv1.LabelManagedBy], names.SelectorManager)
}

func TestASelectorsSliceIsTakenOverWhileTheTenantIsDown(t *testing.T) {
	w := selectorWorld()
	w.Policy.Endpoints.Cluster = policy.ByNodes
	w.writeTwin()
	w.loseTenant()
	w.settle()
	check(t, "endpoints", w.states(), "a ready, b ready, c ready")
}

func TestNodesThatMatchNoVMAreServedAsByASelector(t *testing.T) {
	w := selectorWorld()
	w.nodes = map[string]*model.Node{"renamed": {Name: "renamed", Ready: corev1.ConditionTrue}}
	w.Policy.Endpoints.Cluster = policy.ByNodes
	w.settle()
	check(t, "endpoints", w.states(), "a ready, b ready, c ready")
}

func TestEndpointsObject(t *testing.T) {
	const write, remove, leave = "write", "delete", "leave"
	turnOff := func(w *holdingWorld) { w.Policy.Endpoints.EndpointsObject = false }
	external := func(w *holdingWorld) {
		w.Written = nil
		w.addSlice("other", "someone")
	}
	for name, test := range map[string]struct {
		do   action
		want string
	}{
		"nothing has changed":   {all(), leave},
		"a slice has changed":   {all(warm.do, func(w *holdingWorld) { w.settle() }), write},
		"it is yet to":          {warm.do, leave},
		"it was deleted":        {func(w *holdingWorld) { w.EndpointsObject = nil }, write},
		"the twin is a new one": {func(w *holdingWorld) { w.Twin.UID = "new" }, write},
		"the twin has a selector": {
			do:   all(turnOff, func(w *holdingWorld) { w.Twin.Spec.Selector = w.WorkerSelector() }),
			want: leave,
		},
		"the setting is off":       {turnOff, remove},
		"the slices are another's": {external, remove},
		"and so is the object":     {all(external, func(w *holdingWorld) { w.EndpointsObject.Foreign = true }), leave},
	} {
		t.Run(name, func(t *testing.T) {
			w := newHoldingWorld()
			gain.do(w)
			w.settle()
			object := sliceplan.EndpointsObject(w.View).Write
			subset := object.Subsets[0]
			got := fmt.Sprint(subset.Addresses[0].IP, " ", subset.NotReadyAddresses[0].IP, " ", subset.Ports[0].Port)
			check(t, "the first write", got, "10.0.0.1 10.0.0.2 30080")
			w.EndpointsObject = model.NewEndpointsObject(object)
			check(t, "skips mirroring", w.EndpointsObject.SkipsMirroring, true)

			test.do(w)
			plan, got := sliceplan.EndpointsObject(w.View), leave
			if plan.Write != nil {
				got = write
			} else if plan.Delete {
				got = remove
			}
			check(t, "plan", got, test.want)
		})
	}
}
