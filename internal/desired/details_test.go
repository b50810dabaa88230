package desired_test

import (
	"fmt"
	"testing"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

func TestDetailsAreBoundedAndPutFaultsFirst(t *testing.T) {
	w := newWorld()
	pods := []model.Placement{ready("without-vm")}
	for i := range 30 {
		name := fmt.Sprintf("vm-%02d", i)
		w.run(name, "host", fmt.Sprint("10.0.0.", i+1))
		pods = append(pods, unready(name))
	}
	w.place(pods...)
	w.settle()
	details := servicestatus.Compute(w.View, twinplan.Plan{}, sliceplan.Compute(w.View), desired.Cause{}).Details
	check(t, "twin", details.Twin, w.Twin.Name)
	check(t, "has a ready pod", details.HasReadyPod, true)
	check(t, "kept and omitted", []int{len(details.LeftOut), details.Omitted}, []int{25, 6})
	check(t, "the first reason", details.LeftOut[0].Reason, names.VMNotFound)
	check(t, "the VM under an unready pod", details.LeftOut[1].VM, "vm-00")
}
