package desired_test

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired/nodeplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

func addresses(ips ...string) (list []corev1.NodeAddress) {
	for _, ip := range ips {
		list = append(list, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip})
	}
	return append(list, corev1.NodeAddress{Type: corev1.NodeHostName, Address: "a"})
}

var (
	uninitializedTaint = []corev1.Taint{{Key: names.UninitializedTaint}}
	shutdownTaint      = []corev1.Taint{{Key: names.ShutdownTaint, Effect: corev1.TaintEffectNoSchedule}}
)

// nodeCase starts with a ready, initialised and noted Node in the VM a, at 10.0.0.1.
type nodeCase struct {
	name   string
	change func(*world, *model.Node)
	// previousIPs are those of the last plan.
	previousIPs []string
	// want edits the changed Node into the planned one.
	want    func(*model.Node)
	deleted bool
	problem names.Reason
}

func runNodeCases(t *testing.T, cases []nodeCase) {
	t.Helper()
	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			w.run("a", "host-1", "10.0.0.1")
			node := w.nodes["a"]
			node.ProviderID, node.Addresses = "kubevirt://a", addresses("10.0.0.1")
			node.VMNote = nodeplan.VMNote(w.Tenant, "a")
			test.change(w, node)
			want := *node
			if test.want != nil {
				test.want(&want)
			}
			plan := nodeplan.Compute(w.Tenant, node, model.AppendAddresses(nil, test.previousIPs...))
			check(t, "Node", plan.Node, want)
			check(t, "deleted", plan.Delete, test.deleted)
			check(t, "problem", plan.Problem.Reason, test.problem)

			*node = plan.Node
			check(t, "Node after a second plan", nodeplan.Compute(w.Tenant, node, plan.IPs).Node, want)
		})
	}
}

func wantAddresses(ips ...string) func(*model.Node) {
	return func(n *model.Node) { n.Addresses = addresses(ips...) }
}

func wantNoTaint(n *model.Node) { n.Taints = nil }

func TestNodeInitialization(t *testing.T) {
	provided := func(value string) func(*world, *model.Node) {
		return func(_ *world, n *model.Node) { n.Taints, n.ProvidedIPs = uninitializedTaint, value }
	}
	runNodeCases(t, []nodeCase{
		{name: "nothing to do", change: func(*world, *model.Node) {}},
		{name: "initialised", change: func(w *world, n *model.Node) {
			n.Taints, n.ProviderID, n.Addresses = uninitializedTaint, "", addresses()
			w.run("a", "host-1", "fd00::1", "10.0.0.1").InstanceType = "u1.large"
			w.hosts["host-1"] = map[string]string{corev1.LabelTopologyZone: "z"}
		}, want: func(n *model.Node) {
			n.Taints, n.ProviderID, n.Addresses = nil, "kubevirt://a", addresses("10.0.0.1", "fd00::1")
			n.Labels = map[string]string{
				corev1.LabelInstanceTypeStable: "u1.large", corev1.LabelInstanceType: "u1.large",
				corev1.LabelTopologyZone: "z", corev1.LabelFailureDomainBetaZone: "z",
			}
		}},
		{name: "a foreign providerID is kept", want: wantNoTaint,
			change: func(_ *world, n *model.Node) { n.Taints, n.ProviderID = uninitializedTaint, "metal://1" }},
		{name: "another tenant's VM initialises nothing", problem: names.VMNotFound,
			change: func(w *world, n *model.Node) {
				n.Taints = uninitializedTaint
				w.runForeign("a", "host-1", "10.0.0.1")
			}},
		{name: "nodes.enabled turns it all off", change: func(w *world, n *model.Node) {
			w.Policy.Nodes.Enabled, n.Taints, n.ProviderID, n.VMNote = false, uninitializedTaint, "", ""
		}},

		{name: "a provided IP that the VM has", change: provided(" 10.0.0.1"), want: wantNoTaint},
		{name: "one that the VM lacks", change: provided("10.0.0.7"), problem: names.ProvidedIPMismatch},
		{name: "one that does not parse", change: provided("eth0"), problem: names.ProvidedIPMismatch},
		{name: "a good one and a bad one", change: provided("10.0.0.1,eth0"), problem: names.ProvidedIPMismatch},
		{name: "two of one family", change: provided("10.0.0.1,10.0.0.1"), problem: names.ProvidedIPMismatch},
		{name: "a CIDR", change: provided("10.0.0.1/24"), problem: names.ProvidedIPMismatch},
		{name: "a loopback address", change: provided("127.0.0.1"), problem: names.ProvidedIPMismatch},

		{name: "listed labels are kept in step", change: func(w *world, n *model.Node) {
			w.Policy.Nodes.HostLabels, w.Policy.Nodes.VMILabels = []string{"rack", "gone"}, []string{names.ClusterLabel}
			w.hosts["host-1"] = map[string]string{"rack": "2", "private": "x"}
			n.Labels = map[string]string{"rack": "1", "gone": "x"}
		}, want: func(n *model.Node) { n.Labels = map[string]string{"rack": "2", names.ClusterLabel: "blue"} }},
		{name: "an unknown host removes no label", change: func(w *world, n *model.Node) {
			w.Policy.Nodes.HostLabels, n.Labels = []string{"rack"}, map[string]string{"rack": "1"}
		}},
	})
}

func TestNodeAddresses(t *testing.T) {
	v4Only, dual := []string{"10.0.0.1"}, []string{"10.0.0.1", "fd00::1"}
	migrate := func(w *world, _ *model.Node) { w.run("a", "host-2", "10.0.0.2") }
	runNodeCases(t, []nodeCase{
		{name: "a second address that changed while kvfleet was down", want: wantAddresses(dual...),
			change: func(w *world, n *model.Node) {
				n.Addresses = addresses("10.0.0.1", "fd00::9")
				w.run("a", "host-1", dual...)
			}},
		{name: "the kubelet's address is honoured", want: wantAddresses("10.0.0.7"),
			change: func(w *world, n *model.Node) {
				n.ProvidedIPs = "10.0.0.7"
				w.run("a", "host-1", "10.0.0.1", "10.0.0.7")
			}},
		{name: "behind masquerade the inner address stands for the launcher's", change: func(w *world, n *model.Node) {
			n.Taints, n.ProvidedIPs, n.Addresses = uninitializedTaint, "10.0.2.2", addresses("10.0.2.2")
			w.report("a", masquerade, "{nodeName: host-1, interfaces: [{name: default, ipAddress: 10.0.2.2}]}")
			w.launch("a", "pod", "host-1", "10.0.0.1")
		}, want: func(n *model.Node) { n.Taints, n.Addresses = nil, addresses("10.0.0.1") }},
		{name: "and so does an earlier launcher's", want: wantAddresses("10.0.0.2"),
			change: func(w *world, n *model.Node) {
				n.ProvidedIPs = "10.0.0.1"
				w.report("a", masquerade, "{nodeName: host-2}")
				w.launch("a", "pod", "host-2", "10.0.0.2")
			}},
		{name: "the kubelet may name another declared network", change: func(w *world, n *model.Node) {
			n.ProvidedIPs = "10.9.0.1"
			data := model.Network{Name: "data", Addresses: []model.Address{{IP: netip.MustParseAddr("10.9.0.1")}}}
			w.vmis["a"].Networks = append(w.vmis["a"].Networks, data)
		}, want: wantAddresses("10.9.0.1")},
		{name: "a floating address changes nothing",
			change: func(w *world, _ *model.Node) { w.run("a", "host-1", "10.0.0.200", "10.0.0.1") }},
		{name: "a static address on the pod network stays",
			change: func(w *world, _ *model.Node) { w.launch("a", "pod", "host-1", "10.244.0.1") }},
		{name: "a family that has left the status stays", previousIPs: v4Only, want: wantAddresses(dual...),
			change: func(w *world, _ *model.Node) { w.run("a", "host-1", "fd00::1") }},
		{name: "also that of the provided IP", change: func(w *world, n *model.Node) {
			n.ProvidedIPs = "10.0.0.1"
			w.run("a", "host-1", "fd00::1")
		}},
		{name: "a VM with no address changes none", change: func(w *world, _ *model.Node) { w.run("a", "host-1") }},
		{name: "a migration is followed", previousIPs: v4Only, change: migrate, want: wantAddresses("10.0.0.2")},
		{name: "also one while kvfleet was down", change: migrate, want: wantAddresses("10.0.0.2")},

		{name: "the kubelet's own edit stays", previousIPs: v4Only,
			change: func(_ *world, n *model.Node) { n.Addresses = addresses("10.0.2.2") }},
		{name: "a lost InternalIP is restored", previousIPs: v4Only, want: wantAddresses(v4Only...),
			change: func(_ *world, n *model.Node) { n.Addresses = addresses() }},
		{name: "also if the other family is left", previousIPs: dual, want: wantAddresses(dual...),
			change: func(w *world, n *model.Node) {
				w.run("a", "host-1", dual...)
				n.Addresses = addresses("fd00::1")
			}},
		{name: "a kubelet that writes only the primary family is not fought", previousIPs: dual,
			change: func(w *world, _ *model.Node) { w.run("a", "host-1", dual...) }},

		{name: "the family of the podCIDRs comes first", previousIPs: []string{"fd00::1"}, want: wantAddresses(dual...),
			change: func(w *world, n *model.Node) {
				w.run("a", "host-1", dual...)
				n.PodFamily, n.Addresses = v4, addresses("fd00::1")
			}},
		{name: "also if they come later", previousIPs: dual, want: wantAddresses("fd00::1", "10.0.0.1"),
			change: func(w *world, n *model.Node) {
				w.run("a", "host-1", dual...)
				n.PodFamily, n.Addresses = v6, addresses(dual...)
			}},
		{name: "also after a restart", want: wantAddresses(dual...), change: func(w *world, n *model.Node) {
			w.run("a", "host-1", dual...)
			n.PodFamily, n.Addresses = v4, addresses("fd00::1", "10.0.0.1")
		}},
		{name: "the provided IPs outrank the podCIDRs", want: wantAddresses("fd00::1", "10.0.0.1"),
			change: func(w *world, n *model.Node) {
				w.run("a", "host-1", dual...)
				n.PodFamily, n.ProvidedIPs = v4, "fd00::1,10.0.0.1"
			}},
		{name: "with neither, the order stays", change: func(w *world, n *model.Node) {
			w.run("a", "host-1", dual...)
			n.Addresses = addresses("fd00::1", "10.0.0.1")
		}},
	})
}

func TestNodeLifeCycle(t *testing.T) {
	noteOfA := nodeplan.VMNote(newWorld().Tenant, "a")
	stop := func(w *world, n *model.Node) {
		w.vms["a"] = &model.VM{Key: w.vmis["a"].Key, Labels: w.vmis["a"].Labels}
		delete(w.vmis, "a")
		n.Ready = corev1.ConditionUnknown
	}
	// deleteVM deletes the VM under a Node that is not ready, and then makes one more change.
	deleteVM := func(then func(*world, *model.Node)) func(*world, *model.Node) {
		return func(w *world, n *model.Node) {
			clear(w.vmis)
			n.Ready = corev1.ConditionUnknown
			then(w, n)
		}
	}
	runNodeCases(t, []nodeCase{
		{name: "a stopped VM's Node is tainted", change: stop, want: func(n *model.Node) { n.Taints = shutdownTaint }},
		{name: "until the VM runs", want: wantNoTaint,
			change: func(_ *world, n *model.Node) { n.Taints, n.Ready = shutdownTaint, corev1.ConditionFalse }},
		{name: "or the Node is ready", want: wantNoTaint, change: func(w *world, n *model.Node) {
			stop(w, n)
			n.Taints, n.Ready = shutdownTaint, corev1.ConditionTrue
		}},
		{name: "the note finds the stopped VM of a renamed Node", change: func(w *world, n *model.Node) {
			stop(w, n)
			n.Name, n.ProviderID = "renamed", ""
		}, want: func(n *model.Node) { n.Taints = shutdownTaint }},

		{name: "an initialised Node gets its note", change: func(_ *world, n *model.Node) { n.VMNote = "" },
			want: func(n *model.Node) { n.VMNote = noteOfA }},
		{name: "also if its VM is stopped", change: func(w *world, n *model.Node) {
			stop(w, n)
			n.VMNote = ""
		}, want: func(n *model.Node) { n.VMNote, n.Taints = noteOfA, shutdownTaint }},
		{name: "but not if its providerID names another VM",
			change: func(_ *world, n *model.Node) { n.VMNote, n.ProviderID = "", "kubevirt://elsewhere" }},

		{name: "a deleted VM's Node is deleted", deleted: true, change: deleteVM(func(*world, *model.Node) {})},
		{name: "also if that was the last VM", deleted: true,
			change: deleteVM(func(w *world, _ *model.Node) { clear(w.vms) })},
		{name: "also before it was initialised", deleted: true,
			change: deleteVM(func(_ *world, n *model.Node) { n.ProviderID, n.Taints = "", uninitializedTaint })},
		{name: "not with no note", change: deleteVM(func(_ *world, n *model.Node) { n.VMNote = "" })},
		{name: "not with the note of another infra cluster",
			change: deleteVM(func(w *world, _ *model.Node) { w.InfraCluster = "other" })},
		{name: "not with the note of another namespace",
			change: deleteVM(func(w *world, _ *model.Node) { w.Policy.VMs.Namespace = "other" })},
		{name: "not while it is ready",
			change: deleteVM(func(_ *world, n *model.Node) { n.Ready = corev1.ConditionTrue })},
		{name: "not with a foreign providerID",
			change: deleteVM(func(_ *world, n *model.Node) { n.ProviderID = "metal://a" })},
		{name: "not if the VM only lacks the labels", change: func(w *world, n *model.Node) {
			stop(w, n)
			w.vms["a"].Labels = nil
		}},
		{name: "not if the VM is unreadable", change: func(w *world, n *model.Node) {
			n.Ready, w.vmis["a"].Running, w.vmis["a"].Unreadable = corev1.ConditionUnknown, false, true
		}},
	})
}
