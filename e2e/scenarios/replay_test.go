package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/internal/record"
)

// The writes to a VMI that kvfleet must answer, each as a fragment of its patch.
const (
	whenRunning  = `"phase":"Running"`
	whenTargeted = `"targetPod":"`
	whenResumed  = `"targetNodeDomainReadyTimestamp":"`
	whenFailed   = `"failed":true`
	whenPaused   = `"type":"Paused"`
	whenUnpaused = `"type":"Ready"}]`
	whenReady    = `"status":"True","type":"Ready"`
	whenGated    = `"reason":"ReadinessGatesNotReady"`
	whenDeleted  = `"deletionTimestamp":"`
	whenEnded    = `"phase":"Succeeded"`
)

// vmiStep is where the VMI first appears in a record, after the version of KubeVirt.
const vmiStep = 1

// rewrite is one change of a VM's endpoint.
type rewrite struct {
	when string
	// launcher counts, from 0, the record's Pods that ran. The endpoint has its host and address.
	launcher int
	// state is empty if the endpoint goes.
	state lab.RouteState
}

// TestRecordsOfRealKubeVirt replays what `make e2e-cluster RECORD=...` saw, and requires exactly
// these writes of the VM's endpoint, each in answer to the very write that is named.
func TestRecordsOfRealKubeVirt(t *testing.T) {
	t.Parallel()
	running := rewrite{whenRunning, 0, lab.Ready}
	ending := []rewrite{running, {whenDeleted, 0, lab.Unready}, {when: whenEnded}}
	held := func(launcher int) rewrite { return rewrite{whenTargeted, launcher, lab.Unready} }
	resumed := func(launcher int) rewrite { return rewrite{whenResumed, launcher, lab.Ready} }
	twice := []rewrite{running, resumed(1), resumed(2)}
	heldInVain := []rewrite{running, held(0), {whenFailed, 0, lab.Ready}}
	for _, test := range []struct {
		record string
		// neverHeld turns avoidMigrating off, which shows that the moves alone are right.
		neverHeld bool
		want      []rewrite
	}{
		{record: "boot", want: []rewrite{{whenRunning, 0, lab.Unready}, {whenReady, 0, lab.Ready}}},
		{record: "masquerade", want: []rewrite{running, held(0), resumed(1)}},
		{record: "bridge", want: []rewrite{running, resumed(1)}},
		{record: "back-to-back", want: []rewrite{running, held(0), resumed(1), held(1), resumed(2)}},
		{record: "failed", want: heldInVain},
		{record: "aborted", want: heldInVain},
		{record: "pause", want: []rewrite{running, {whenPaused, 0, lab.Unready}, {whenUnpaused, 0, lab.Ready}}},
		{record: "stop", want: ending},
		{record: "deletion", want: ending},
		{record: "masquerade", neverHeld: true, want: []rewrite{running, resumed(1)}},
		{record: "failed", neverHeld: true, want: []rewrite{running}},
		// In this record the interface lost its address.
		{record: "back-to-back-blinking", neverHeld: true, want: twice},
		// This one is from a starved machine, and begins with the new host beside the old address. Its VMI is not
		// ready for a while after the first migration, and that counts because the recorded end lies far back.
		{record: "back-to-back-overloaded", neverHeld: true, want: []rewrite{
			running, {whenResumed, 1, lab.Unready}, {whenGated, 1, lab.Ready}, resumed(2),
		}},
	} {
		// A warm-up ends by time, and a record is replayed step by step.
		name, policy := test.record, "endpoints: {warmUp: 0s}"
		if test.neverHeld {
			name, policy = name+" without avoidMigrating", "endpoints: {warmUp: 0s, avoidMigrating: false}"
		}
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			steps, err := record.Load("testdata/kubevirt/" + test.record + ".jsonl")
			f.Must(err)
			got := replay(f, steps, defaults(f, policy))
			if diff := cmp.Diff(expected(f, steps, test.want), got); diff != "" {
				t.Errorf("writes of the endpoint (-want +got):\n%s", diff)
			}
		})
	}
}

func describe(step int, route lab.Route) string {
	if route.State == "" {
		return fmt.Sprintf("line %d: no endpoint", step+1)
	}
	return fmt.Sprintf("line %d: %s on %s, %s", step+1, route.Address, route.Host, route.State)
}

// expected fills in each rewrite from the record. Its address must be one at which the guest answered.
func expected(f *lab.Fleet, steps []record.Step, rewrites []rewrite) (lines []string) {
	var launchers []lab.Route
	versions := record.Versions{}
	for _, step := range steps {
		if step.Pod == "" || step.Patch == nil {
			continue
		}
		object, err := versions.Apply(step)
		f.Must(err)
		pod := object.(*corev1.Pod)
		at := lab.Route{Host: pod.Spec.NodeName, Address: pod.Status.PodIP}
		if pod.Status.Phase == corev1.PodRunning && !slices.Contains(launchers, at) {
			launchers = append(launchers, at)
		}
	}
	last := 0
	for _, r := range rewrites {
		later := slices.IndexFunc(
			steps[last+1:],
			func(step record.Step) bool { return step.VMI != "" && strings.Contains(string(step.Patch), r.when) },
		)
		route := launchers[r.launcher]
		if later < 0 ||
			!slices.ContainsFunc(steps, func(step record.Step) bool { return step.Answers == route.Address }) {
			f.T.Fatalf("the record lacks %s after line %d, or an answer at %s", r.when, last+1, route.Address)
		}
		last, route.State = last+1+later, r.state
		lines = append(lines, describe(last, route))
	}
	return lines
}

// replay returns each change of the recorded VM's endpoint, with the step that caused it.
//
// After each step it gives a bystander a new address, by the same kind of object, and waits for that
// in the slice. kvfleet has then seen the step, so it cannot skip a state in which it would go wrong.
func replay(f *lab.Fleet, steps []record.Step, flags ...string) (lines []string) {
	tenant := f.NewTenant(2)
	byVMI, byPod := tenant.VMs[0], tenant.VMs[1]
	byPod.CreateLauncherPod()
	recorded := (&lab.VM{Tenant: tenant, Name: steps[vmiStep].VMI}).Join(
		func(node *corev1.Node) { node.Name = f.Lab.Unique(node.Name) },
	)
	web := tenant.NewService("web").RunOn(byVMI, byPod, recorded)
	watcher, err := f.Lab.Infra.Watch(
		f.Context(),
		&discoveryv1.EndpointSliceList{},
		client.InNamespace(tenant.VMNamespace),
		client.MatchingLabels{discoveryv1.LabelServiceName: web.TwinName()},
	)
	f.Must(err)
	defer watcher.Stop()

	var last lab.Route
	observe := func(step int, signal string) {
		for seen := false; !seen; {
			var current lab.Route
			for _, endpoint := range nextSlice(f, watcher).Endpoints {
				seen = seen || endpoint.Addresses[0] == signal
				if endpoint.TargetRef.Name == recorded.Name {
					current = lab.Route{
						Host:    *endpoint.NodeName,
						Address: endpoint.Addresses[0],
						State:   lab.StateOf(endpoint.Conditions),
					}
				}
			}
			if current != last {
				last, lines = current, append(lines, describe(step, current))
			}
		}
	}

	player := tenant.NewReplay()
	next := 0
	for ; steps[next].Milliseconds == 0; next++ {
		player.Play(steps[next])
	}
	f.Run(flags...)
	observe(vmiStep, byVMI.IPv4)
	for ; next < len(steps); next++ {
		player.Play(steps[next])
		switch signal := byVMI.NextPlace("").IPv4; {
		case steps[next].VMI != "":
			byVMI.MoveTo(byVMI.Host, signal, "")
			observe(next, signal)
		case steps[next].Pod != "":
			lab.EditStatus(f, f.Lab.Infra, tenant.VMNamespace, byPod.Launcher, func(pod *corev1.Pod) {
				pod.Status.PodIP, pod.Status.PodIPs = signal, []corev1.PodIP{{IP: signal}}
			})
			observe(next, signal)
		}
	}
	return lines
}

func nextSlice(f *lab.Fleet, watcher watch.Interface) *discoveryv1.EndpointSlice {
	var event watch.Event
	select {
	case event = <-watcher.ResultChan():
	case <-time.After(lab.Patience):
	}
	if event.Type != watch.Added && event.Type != watch.Modified {
		f.T.Fatalf("want a write of the twin's slice, got %+v", event)
	}
	return event.Object.(*discoveryv1.EndpointSlice)
}
