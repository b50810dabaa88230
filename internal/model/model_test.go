package model_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"
	"unsafe"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kvfleet/kvfleet/internal/model"
)

func vmi(t *testing.T, networks, interfaces string) *model.VMI {
	t.Helper()
	var body model.VMIBody
	const format = "{spec: {networks: [%s]}, status: {phase: Running, nodeName: host, interfaces: [%s]}}"
	document := fmt.Sprintf(format, networks, interfaces)
	if err := yaml.Unmarshal([]byte(document), &body); err != nil {
		t.Fatal(err)
	}
	return model.NewVMI(&metav1.ObjectMeta{Namespace: "infra", Name: "vm", UID: "uid"}, &body)
}

func TestDefaultNetwork(t *testing.T) {
	const (
		pod       = "{name: p, pod: {}}"
		multus    = "{name: m, multus: {networkName: net}}"
		preferred = "{name: d, multus: {networkName: other/net, default: true}}"
		all       = "{name: m, ipAddress: 10.0.0.1}, {name: d, ipAddress: 10.0.0.2}, {name: p, ipAddress: 10.0.0.3}"
		unusable  = `[169.254.0.9, "fe80::1", 224.0.0.1, 0.0.0.0, "::ffff:127.0.0.1", junk, "fd00::1%eth0"]`
	)
	for _, test := range []struct{ name, networks, interfaces, want string }{
		{"the pod network", multus + "," + preferred + "," + pod, all, "&{p  [{10.0.0.3 0}]}"},
		{"else the default Multus one", multus + "," + preferred, all, "&{d other/net [{10.0.0.2 0}]}"},
		{"else the first", multus + ",{name: p, multus: {networkName: x}}", all, "&{m infra/net [{10.0.0.1 0}]}"},
		{"never what only the guest agent reports", pod, "{interfaceName: cni0, ipAddress: 10.9.0.1}", "&{p  []}"},
		{"not even for a network with no name", "{pod: {}}", "{ipAddress: 10.9.0.1}", "<nil>"},
		{
			name:       "never an unusable address",
			networks:   pod,
			interfaces: "{name: p, ipAddress: 127.0.0.1, ipAddresses: " + unusable + "}",
			want:       "&{p  []}",
		},
		{
			name:       "each address once",
			networks:   pod,
			interfaces: `{name: p, ipAddress: 10.0.0.1/24, ipAddresses: ["FD00::1", 10.0.0.1]}`,
			want:       "&{p  [{10.0.0.1 0} {fd00::1 0}]}",
		},
	} {
		network, got := vmi(t, test.networks, test.interfaces).Network(""), "<nil>"
		if network != nil {
			got = fmt.Sprintf("&{%s %s %s}", network.Name, network.ID, addresses(network))
		}
		if got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func addresses(network *model.Network) string {
	var shown []string
	for _, a := range network.Addresses {
		shown = append(shown, fmt.Sprintf("{%s %d}", a.IP, a.Since))
	}
	return fmt.Sprint(shown)
}

func TestCarryOver(t *testing.T) {
	for _, test := range []struct {
		name, reported string
		edit           func(*model.VMI)
		want           string
	}{
		{
			name:     "a new address is dated, and the other family kept",
			reported: "10.0.0.2",
			want:     "[{10.0.0.2 2} {fd00::1 1}]",
		},
		{name: "an old one keeps its date", reported: `10.0.0.1, "fd00::1"`, want: "[{10.0.0.1 1} {fd00::1 1}]"},
		{name: "addresses that blink out are kept", want: "[{10.0.0.1 1} {fd00::1 1}]"},
		{name: "but not by a VMI that has stopped", edit: func(v *model.VMI) { v.Running = false }, want: "[]"},
		{name: "nor by a new VMI of that name", edit: func(v *model.VMI) { v.UID = "new" }, want: "[]"},
	} {
		before := vmi(t, "{name: p, pod: {}}", `{name: p, ipAddresses: [10.0.0.1, "fd00::1"]}`)
		before.CarryOver(nil, time.Unix(0, 1))
		after := vmi(t, "{name: p, pod: {}}", "{name: p, ipAddresses: ["+test.reported+"]}")
		if test.edit != nil {
			test.edit(after)
		}
		after.CarryOver(before, time.Unix(0, 2))
		if got := addresses(after.Network("")); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestPods(t *testing.T) {
	no, yes := new(false), new(true)
	on := func(node string, ready, serving, terminating *bool) discoveryv1.Endpoint {
		return discoveryv1.Endpoint{
			NodeName:   &node,
			Conditions: discoveryv1.EndpointConditions{Ready: ready, Serving: serving, Terminating: terminating},
		}
	}
	got := model.NewPods(&discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		Endpoints: []discoveryv1.Endpoint{
			on("d", no, no, yes),
			on("c", no, yes, no),
			on("b", no, nil, yes),
			on("a", no, yes, yes),
			on("a", nil, nil, nil),
			{},
		},
	}).Placements
	want := []model.Placement{
		{Health: model.Ready},
		{Node: "a", Health: model.Ready},
		{Node: "b", Health: model.Draining},
		{Node: "c"},
		{Node: "d"},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestExclusionLabel(t *testing.T) {
	for value, want := range map[string]bool{"": true, "true": true, "yes": true, "false": false} {
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelNodeExcludeBalancers: value}},
		}
		if got := model.NewNode(node, nil).Excluded; got != want {
			t.Errorf("the value %q excludes: %v, want %v", value, got, want)
		}
	}
}

func TestTheProgressOfAMigrationIsNoChange(t *testing.T) {
	read := func(state string) *model.VMI {
		var body model.VMIBody
		migration := "{sourceNode: a, targetNode: b, targetPod: p, " + state + "}"
		document := "{status: {phase: Running, nodeName: a, migrationState: " + migration + "}}"
		if err := yaml.Unmarshal([]byte(document), &body); err != nil {
			t.Fatal(err)
		}
		return model.NewVMI(&metav1.ObjectMeta{}, &body)
	}
	const progress = `startTimestamp: "2026-01-01T00:00:00Z", mode: PreCopy, ` +
		`targetNodeDomainDetected: true, abortRequested: true`
	first, later := read(""), read(progress)
	if !reflect.DeepEqual(first, later) || first.Migration != model.Leaving {
		t.Errorf("got %+v and %+v", first, later)
	}
}

func TestAHeartbeatIsNoChange(t *testing.T) {
	node := func(beat int64) *model.Node {
		return model.NewNode(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{"beat": fmt.Sprint(beat)}},
			Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Unix(beat, 0)},
			}},
		}, []string{"rack"})
	}
	if first, second := node(1), node(2); !reflect.DeepEqual(first, second) || first.Ready != corev1.ConditionTrue {
		t.Errorf("got %+v and %+v", first, second)
	}
}

func TestSourceRangesByAnnotation(t *testing.T) {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Annotations: map[string]string{corev1.AnnotationLoadBalancerSourceRangesKey: "192.0.2.0/24, 10.0.0.0/8"},
		},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer},
	}
	sourceRanges := func() []string { return model.NewService(service).Balancer.SourceRanges }
	if got := sourceRanges(); !slices.Equal(got, []string{"192.0.2.0/24", "10.0.0.0/8"}) {
		t.Errorf("the annotation alone gives %q", got)
	}
	const padded = "10.0.0.0/8                "
	service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey] = padded
	if got := sourceRanges()[0]; unsafe.StringData(got) == unsafe.StringData(padded) {
		t.Error("a range holds on to the whole annotation, which no limit counts")
	}
	service.Spec.LoadBalancerSourceRanges = []string{"198.51.100.0/24"}
	if got := sourceRanges(); !slices.Equal(got, service.Spec.LoadBalancerSourceRanges) {
		t.Errorf("with the field it gives %q", got)
	}
}
