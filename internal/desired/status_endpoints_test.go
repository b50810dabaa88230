package desired_test

import (
	"strings"
	"testing"
	"time"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

func TestOnlyAHoldThatIsNotRoutineDegradesAService(t *testing.T) {
	for _, test := range []struct {
		hold    names.Reason
		do      action
		routine bool
	}{
		{names.VMWarmingUp, pods(ready("a"), ready("c")), true},
		{names.NodeExcluded, exclude("b"), true},
		{names.MachineDeleting, func(w *holdingWorld) { w.deleting["b"] = true }, true},
		{names.VMRestarted, restart("b"), true},
		{names.VMPaused, pause("b", true), false},
		{names.VMNotReady, failProbe("b", true), false},
	} {
		t.Run(string(test.hold), func(t *testing.T) {
			w := newHoldingWorld()
			w.assignAddress()
			gain.do(w)
			w.settle()
			warm.do(w)
			w.settle()
			test.do(w)
			w.settle()
			if states := w.states(); !strings.HasSuffix(states, string(test.hold)) {
				t.Fatalf("the endpoints are %q, so the VM is not held", states)
			}

			status := w.judge(desired.Cause{})
			check(t, "Ready", status.Ready.Reason, names.Served)
			if test.routine {
				check(t, "Degraded", status.Degraded, desired.Cause{})
				check(t, "skipped endpoints", status.Skipped, nil)
			} else {
				check(t, "Degraded", status.Degraded.Reason, names.EndpointsSkipped)
				check(t, "skipped endpoints", status.Skipped, map[names.Reason]int{test.hold: 1})
			}
		})
	}
}

func TestClosedNodePortsDegradeAServiceAheadOfASkippedVM(t *testing.T) {
	w := newHoldingWorld()
	w.assignAddress()
	all(behindPods, proxy("a", model.OK), answer("a", healthPort, model.Refused), wait(time.Minute))(w)
	all(pods(ready("a"), ready("b")), pause("b", true))(w)
	degraded := w.judge(desired.Cause{}).Degraded
	check(t, "Degraded", degraded.Reason, names.NodePortsClosed)
	for _, want := range []string{"nodePortAddresses", "is paused"} {
		if !strings.Contains(degraded.Message, want) {
			t.Errorf("%q does not say %q", degraded.Message, want)
		}
	}
}
