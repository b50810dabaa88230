package desired_test

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
)

func TestDigestFollowsWhatASliceWouldHold(t *testing.T) {
	for _, test := range []struct {
		name   string
		change func(*world)
		same   bool
	}{
		{"nothing", func(*world) {}, true},
		{"the slices are written", func(w *world) { w.settle() }, true},
		{"a pod drains", func(w *world) { w.place(draining("a")) }, false},
		{"a pod moves", func(w *world) { w.place(ready("b")) }, false},
		{"the VM moves", func(w *world) { w.vmis["a"].Host = "elsewhere" }, false},
		{"the node port", func(w *world) { w.Service.Balancer.Ports[0].NodePort++ }, false},
		{
			name:   "the settings",
			change: func(w *world) { w.Policy.VMs.CIDRs = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")} },
			same:   false,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			w.run("a", "host-1", "10.0.0.1")
			w.run("b", "host-2", "10.0.0.2")
			w.place(ready("a"))
			w.writeTwin()
			before := sliceplan.Compute(w.View).Digest()
			test.change(w)
			check(t, "the same digest", bytes.Equal(sliceplan.Compute(w.View).Digest(), before), test.same)
		})
	}
}
