package model_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/model"
)

func TestLauncherAnnotations(t *testing.T) {
	for _, test := range []struct {
		name, networkStatus, podNetworks string
		attachments                      string
		dataPlane                        model.DataPlane
	}{
		{name: "none", attachments: "[]"},
		{name: "neither parses", networkStatus: "[{", podNetworks: "[]", attachments: "[]"},
		{
			name: "Multus with and without IPAM",
			networkStatus: `[{"name": "cilium", "interface": "eth0", "ips": ["10.244.0.6"], "default": true},
				{"name": "infra/lan", "ips": ["192.0.2.5", "fe80::1"]}, {"name": "infra/dhcp"}]`,
			attachments: "[{infra/lan 192.0.2.5}]",
		},
		{
			name:        "OVN-Kubernetes",
			podNetworks: `{"default": {"ip_addresses": ["10.244.0.6/24"], "role": "primary"}}`,
			attachments: "[]", dataPlane: model.OVN,
		},
		{
			name:        "OVN-Kubernetes from before there were roles",
			podNetworks: `{"default": {"ip_addresses": ["10.244.0.6/24"]}}`,
			attachments: "[]", dataPlane: model.OVN,
		},
		{
			name:        "OVN-Kubernetes for a secondary network only",
			podNetworks: `{"infra/lan": {"ip_addresses": ["192.0.2.5/24"], "role": "secondary"}}`,
			attachments: "[]",
		},
		{
			name: "a primary user-defined network",
			networkStatus: `[{"name": "ovn-kubernetes", "interface": "eth0", "ips": ["10.244.0.6"]},
				{"name": "ovn-kubernetes", "interface": "ovn-udn1", "ips": ["10.20.2.5"], "default": true}]`,
			podNetworks: `{"default": {"ip_addresses": ["10.244.0.6/24"], "role": "infrastructure-locked"},
				"infra/blue": {"ip_addresses": ["10.20.2.5/24"], "role": "primary"}}`,
			attachments: "[{ 10.20.2.5}]", dataPlane: model.OVNUserDefined,
		},
	} {
		launcher := model.NewLauncher(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
				"k8s.v1.cni.cncf.io/network-status": test.networkStatus,
				"k8s.ovn.org/pod-networks":          test.podNetworks,
			}},
			Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: "10.244.0.6"}}},
		})
		if got := fmt.Sprint(launcher.Attachments); got != test.attachments || launcher.DataPlane != test.dataPlane {
			t.Errorf("%s: got %s and data plane %d, want %s and %d",
				test.name, got, launcher.DataPlane, test.attachments, test.dataPlane)
		}
	}
}

func TestAnOVNHostShowsItsRangesInAnnotations(t *testing.T) {
	host := model.NewHost(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
			"k8s.ovn.org/node-subnets": `{"default": ["10.128.2.0/23"], "blue": ["10.20.2.0/24"]}`,
			"k8s.ovn.org/host-cidrs":   `["192.0.2.3/24", "198.51.100.3/24"]`,
		}},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.3"}}},
	})
	const want = "[192.0.2.3 198.51.100.3] [10.128.2.0/23]"
	if got := fmt.Sprint(host.Addresses, host.PodRanges); got != want || host.DataPlane != model.OVN {
		t.Errorf("got %s and data plane %d, want %s and OVN", got, host.DataPlane, want)
	}
}

func TestPreviousHostLastsUntilTheAddressFollows(t *testing.T) {
	var previous *model.VMI
	for _, step := range []struct{ host, address, want string }{
		{"host-1", "10.0.0.1", ""},
		{"host-2", "10.0.0.1", "host-1"},
		{"host-2", "10.0.0.1", "host-1"},
		{"host-2", "10.0.0.2", ""},
		{"host-2", "10.0.0.2", ""},
		{"host-3", "10.0.0.3", ""},
	} {
		current := vmi(t, "{name: p, pod: {}}", "{name: p, ipAddress: "+step.address+"}")
		current.Host = step.host
		current.CarryOver(previous, metav1.Now().Time)
		if current.PreviousHost != step.want {
			t.Errorf("on %s at %s: got %q, want %q", step.host, step.address, current.PreviousHost, step.want)
		}
		previous = current
	}
}
