package slice

import (
	"testing"
	"time"

	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

func leave(vmi *model.VMI)  { vmi.Migration = model.Leaving }
func arrive(vmi *model.VMI) { vmi.Migration, vmi.Host = model.Arrived, "elsewhere" }

func changeNodePort(r *testworld.Replica) {
	r.Service.Balancer.Ports[0].NodePort++
	r.Twin.Spec.Ports[0].TargetPort.IntVal++
}

// withTwoMigrations has a twin whose slice holds a and b for their migrations, and sends to c.
func withTwoMigrations(t *testing.T, test func(*testworld.Replica)) {
	withServedTwin(t, func(r *testworld.Replica) {
		r.Policy.Endpoints.WarmUp, r.Policy.Endpoints.AvoidMigrating = 0, new(true)
		r.Join("c", "10.0.0.3")
		r.CachePods("a", "b", "c")
		r.EditVMI("a", leave)
		r.EditVMI("b", leave)
		held := diff.Slices(r.View, sliceplan.Compute(r.View))[0].Slice
		r.CacheTwin(r.Twin, held)
		test(r)
	})
}

func TestAMigratedVMWaitsOnlyWhileNoTrafficIsAtStake(t *testing.T) {
	for name, test := range map[string]struct {
		next  func(*testworld.Replica)
		waits bool
	}{
		"nothing else happens":  {func(*testworld.Replica) {}, true},
		"the other VM arrives":  {func(r *testworld.Replica) { r.EditVMI("b", arrive) }, false},
		"the serving VM leaves": {func(r *testworld.Replica) { r.EditVMI("c", leave) }, false},
		"the serving VM moves":  {func(r *testworld.Replica) { r.EditVMI("c", arrive) }, false},
		"its own pod goes":      {func(r *testworld.Replica) { r.CachePods("b", "c") }, false},
		"the serving pod goes":  {func(r *testworld.Replica) { r.CachePods("a", "b") }, false},
		"the node port changes": {changeNodePort, false},
		"the window passes":     {func(*testworld.Replica) { time.Sleep(mergeWindow / 2) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			withTwoMigrations(t, func(r *testworld.Replica) {
				r.EditVMI("a", arrive)
				wait, err := new(reconciler).reconcile(r.Context(), r.Work(), r.Twin.Name)
				if err != nil || wait != mergeWindow {
					r.Fatalf("it waits %v, with the error %v; want %v", wait, err, mergeWindow)
				}
				r.ExpectWrites()

				time.Sleep(mergeWindow / 2)
				test.next(r)
				r.Must(reconcileTwin(r))
				if test.waits {
					r.ExpectWrites()
				} else {
					r.ExpectWrites("PUT " + r.Written[0].Name)
				}
			})
		})
	}
}
