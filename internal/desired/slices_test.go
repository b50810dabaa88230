package desired_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// addSlice writes a slice as another manager would, with the first VM as its endpoint.
func (w *world) addSlice(suffix, manager string, labels ...string) {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Name:      w.Twin.Name + "-" + suffix,
			Namespace: "infra",
			Labels:    map[string]string{discoveryv1.LabelManagedBy: manager},
		},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{"10.0.0.1"}}},
	}
	for _, key := range labels {
		slice.Labels[key] = w.Twin.Labels[key]
	}
	w.apply(diff.Change{Verb: diff.Create, Slice: slice})
}

// fill runs 250 VMs, with pods on those from first up to but not including last.
func (w *world) fill(first, last int) {
	var pods []model.Placement
	for i := range 250 {
		name := fmt.Sprintf("vm-%03d", i)
		w.run(name, "host", fmt.Sprint("10.0.0.", i+1), fmt.Sprintf("fd00::%x", i+1))
		if first <= i && i < last {
			pods = append(pods, ready(name))
		}
	}
	w.place(pods...)
}

// removal returns the writes by which one slice goes while another stays.
func removal(goes, stays string) []string {
	return []string{"update " + stays, "empty " + goes, "update " + stays, "delete " + goes, "update " + stays}
}

func TestSliceWrites(t *testing.T) {
	dual := func(w *world) { w.Service.Balancer.Families = []corev1.IPFamily{v4, v6} }
	cluster := func(w *world) { w.Service.Balancer.Local = false }
	pods := func(first, last int) func(*world) { return func(w *world) { w.fill(first, last) } }
	for _, test := range []struct {
		name           string
		before, change func(*world)
		want           []string
	}{
		{name: "no change, no write", change: func(*world) {}},
		{
			name:   "250 endpoints take three slices",
			change: pods(0, 250),
			want:   []string{"create ipv4-1", "update ipv4-0", "create ipv4-2"},
		},
		{name: "one change, one write", before: pods(0, 250), change: pods(1, 250), want: []string{"update ipv4-0"}},
		{
			name:   "a newcomer goes where a write is due",
			before: pods(0, 150),
			change: pods(1, 151),
			want:   []string{"update ipv4-0"},
		},
		{
			name:   "an emptied slice goes",
			before: pods(0, 250),
			change: pods(100, 250),
			want:   removal("ipv4-0", "ipv4-1"),
		},
		{name: "after the others are written", before: pods(0, 250), change: pods(240, 250), want: []string{
			"update ipv4-2",
			"empty ipv4-0",
			"empty ipv4-1",
			"update ipv4-2",
			"delete ipv4-0",
			"delete ipv4-1",
			"update ipv4-2",
		}},
		{
			name:   "unless it is the family's last",
			before: pods(0, 150),
			change: pods(0, 0),
			want:   []string{"update ipv4-0", "empty ipv4-1", "delete ipv4-1"},
		},
		{
			name: "a second family gets its slice",
			change: func(w *world) {
				dual(w)
				w.fill(0, 2)
			},
			want: []string{"create ipv6-0"},
		},
		{
			name:   "and loses it again",
			before: dual,
			change: func(w *world) { w.Service.Balancer.Families = []corev1.IPFamily{v4} },
			want:   removal("ipv6-0", "ipv4-0"),
		},
		{
			name:   "a new node port is written",
			change: func(w *world) { w.Service.Balancer.Ports[0].NodePort++ },
			want:   []string{"update ipv4-0"},
		},
		{
			name:   "stripped labels are restored",
			change: func(w *world) { w.Written[0].Labels = nil },
			want:   []string{"update ipv4-0"},
		},
		{
			name:   "an edited condition is restored",
			change: func(w *world) { w.Written[0].Endpoints[0].Conditions.Serving = new(false) },
			want:   []string{"update ipv4-0"},
		},
		{name: "an added address is removed", change: func(w *world) {
			w.Written[0].Endpoints[0].Addresses = append(w.Written[0].Endpoints[0].Addresses, "192.0.2.1")
		}, want: []string{"update ipv4-0"}},
		{
			name:   "a slice is handed to a new twin",
			change: func(w *world) { w.Written[0].OwnerReferences[0].UID = "old" },
			want:   []string{"update ipv4-0"},
		},
		{name: "KCCM's slice is adopted in place", change: func(w *world) {
			w.Written = nil
			w.addSlice("kccm", names.KCCMSliceManager)
		}, want: []string{"update kccm"}},
		{name: "but not while the tenant is unknown", change: func(w *world) {
			w.addSlice("kccm", names.KCCMSliceManager)
			w.loseTenant()
		}},
		{name: "other managers' slices are left alone", change: func(w *world) {
			w.addSlice("other", "someone", names.InstanceLabel)
			w.addSlice("mirror", names.MirrorManager)
		}},
		{name: "and so are their names", change: func(w *world) {
			w.Written = nil
			w.addSlice("ipv4-0", "someone")
		}, want: []string{"create ipv4-1"}},
		{name: "a selector's slice is taken over, and its mirror goes", before: cluster, change: func(w *world) {
			w.addSlice("left", names.SelectorManager, names.InstanceLabel)
			w.addSlice("mirror", names.MirrorManager, names.ServiceNameLabel)
			w.Service.Balancer.Local = true
		}, want: removal("mirror", "left")},
		{name: "own slices wait for the selector's", change: cluster},
		{
			name: "and then go",
			change: func(w *world) {
				cluster(w)
				w.addSlice("new", names.SelectorManager)
			},
			want: removal("ipv4-0", "new"),
		},
		{
			name:   "own slices wait for an external manager's",
			change: func(w *world) { w.Policy.Endpoints.Local = policy.External },
		},
		{name: "and then go too", change: func(w *world) {
			w.Policy.Endpoints.Local = policy.External
			w.addSlice("new", "someone")
		}, want: removal("ipv4-0", "new")},
		{
			name: "another installation's twin gets nothing",
			change: func(w *world) {
				w.Twin.Labels[names.InstanceLabel] = "other"
				w.fill(0, 5)
			},
		},
		{
			name: "beside KCCM a selectorless Cluster twin gets the Nodes",
			change: func(w *world) {
				w.Twins = false
				cluster(w)
			},
			want: []string{"create ipv4-1", "update ipv4-0", "create ipv4-2"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			if test.before != nil {
				test.before(w)
			}
			if w.Pods == nil {
				w.fill(0, 2)
			}
			w.settle()
			test.change(w)
			check(t, "writes", w.settle(), test.want)
			check(t, "writes of a second pass", w.settle(), nil)
		})
	}
}

func TestSlicesFollowANodePortWhileTheTwinCannotBeWritten(t *testing.T) {
	w := newWorld()
	w.fill(0, 2)
	w.settle()
	w.Service.Balancer.Ports[0].NodePort = 31999
	for _, change := range w.changes() {
		w.apply(change)
	}
	check(t, "the slice's port", *w.Written[0].Ports[0].Port, 31999)
}
