package desired_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// mailWorld has a Service with the ports smtp and imap, and a pod with both on each of the VMs a and b.
func mailWorld() *holdingWorld {
	w := newHoldingWorld()
	w.Service.Balancer.Ports = []corev1.ServicePort{
		{Name: "smtp", Port: 25, Protocol: corev1.ProtocolTCP, NodePort: 30025},
		{Name: "imap", Port: 143, Protocol: corev1.ProtocolTCP, NodePort: 30143},
	}
	w.Written = nil
	w.place(ready("a"), ready("b"))
	w.settle()
	return w
}

func podWith(pod model.Placement, ports ...string) *model.Pods {
	return &model.Pods{Family: v4, Ports: ports, Placements: []model.Placement{pod}}
}

// readyPorts lists each port of each ready endpoint as "vm port".
func (w *world) readyPorts() (found []string) {
	for _, slice := range w.Written {
		for _, e := range slice.Endpoints {
			for _, port := range slice.Ports {
				if *e.Conditions.Ready {
					found = append(found, e.TargetRef.Name+" "+*port.Name)
				}
			}
		}
	}
	slices.Sort(found)
	return found
}

func TestEachPortGoesOnlyToItsVMs(t *testing.T) {
	type list = []string
	set := func(placed ...*model.Pods) action { return func(w *holdingWorld) { w.Pods = placed } }
	forward := func(ports ...model.ForwardedPort) action {
		return editVMI("b", func(vmi *model.VMI) { vmi.Networks[0].Ports = ports })
	}
	split := set(podWith(ready("a"), "smtp"), podWith(ready("b"), "imap"))
	for _, test := range []struct {
		name   string
		do     action
		want   list
		reason names.Reason
	}{
		{name: "two kinds of pod", do: split, want: list{"a smtp", "b imap"}},
		{
			name: "a pod with no port is no endpoint",
			do:   set(podWith(ready("a"), "smtp", "imap"), podWith(ready("b"))),
			want: list{"a imap", "a smtp"},
		},
		{
			name: "a VM has the ports of all its pods",
			do:   set(podWith(ready("a"), "smtp"), podWith(ready("a"), "imap"), podWith(ready("b"), "other")),
			want: list{"a imap", "a smtp"},
		},
		{
			name: "a draining pod's port counts only if no other pod has it",
			do:   set(podWith(ready("a"), "smtp"), podWith(draining("a"), "imap"), podWith(draining("b"), "smtp")),
			want: list{"a imap", "a smtp"},
		},
		{
			name: "and not if one has",
			do:   set(podWith(ready("a"), "smtp"), podWith(draining("a"), "imap"), podWith(ready("b"), "imap")),
			want: list{"a smtp", "b imap"},
		},
		{
			name: "a placeholder counts for every port",
			do:   all(set(podWith(ready(""), "")), func(w *holdingWorld) { delete(w.nodes, "c") }),
			want: list{"a imap", "a smtp", "b imap", "b smtp"},
		},
		{
			name: "no hold takes a port's last endpoint",
			do:   all(split, exclude("b")),
			want: list{"a smtp", "b imap"},
		},
		{
			name: "an interface forwards only the ports that it lists",
			do: forward(
				model.ForwardedPort{Port: 30025, Protocol: "tcp"},
				model.ForwardedPort{Port: 30143, Protocol: "UDP"},
			),
			want: list{"a imap", "a smtp", "b smtp"}, reason: names.PortNotForwarded,
		},
		{
			name: "which may be none of them",
			do:   forward(model.ForwardedPort{Port: 22}),
			want: list{"a imap", "a smtp"}, reason: names.PortNotForwarded,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := mailWorld()
			test.do(w)
			w.settle()
			check(t, "ready ports", w.readyPorts(), test.want)
			var reason names.Reason
			family := sliceplan.Compute(w.View).Families[0]
			for _, skip := range slices.Concat(family.Skips, family.Notes) {
				reason = skip.Reason
			}
			check(t, "reason", reason, test.reason)
			w.loseTenant()
			check(t, "writes on losing the tenant", w.settle(), nil)
		})
	}
}

func TestANewPortMovesNoEndpoint(t *testing.T) {
	w := mailWorld()
	w.Service.Balancer.Ports = append(w.Service.Balancer.Ports, corev1.ServicePort{
		Name: "pop", Port: 110, Protocol: corev1.ProtocolTCP, NodePort: 30110,
	})
	check(t, "writes before the pods have it", w.settle(), nil)
	w.place(ready("a"), ready("b"))
	check(t, "writes afterwards", w.settle(), []string{"update ipv4-0"})
}
