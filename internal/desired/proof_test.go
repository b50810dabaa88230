package desired_test

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired/location"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// disputed is the address that every case of TestAddressProof is about.
const disputed = "192.0.2.40"

// The following functions each add one fact to a world in which the VM a reports the disputed address.

func ownLauncher(ip string) func(*world) {
	return func(w *world) { w.launch("a", "pod-a", "host-1", ip) }
}

// attached gives the launcher of a VM an entry in its network status.
func attached(vm, networkID, ip string) func(*world) {
	return func(w *world) {
		launcher := w.launchers["pod-"+vm]
		attachment := model.Attachment{NetworkID: networkID, IP: netip.MustParseAddr(ip)}
		launcher.Attachments = append(launcher.Attachments, attachment)
	}
}

// rival starts another tenant's VM x. It has reported the disputed address since before the VM a did.
func rival(spec string) func(*world) {
	return func(w *world) {
		w.report("x", spec, status("host-2", disputed, ""))
		w.vmis["x"].Labels[names.ClusterLabel] = "green"
		w.vmis["x"].Networks[0].Addresses[0].Since = -1
	}
}

func rivalLauncher(ip string) func(*world) {
	return func(w *world) { w.launch("x", "pod-x", "host-2", ip) }
}

func rivalCameLater(w *world) { w.vmis["x"].Networks[0].Addresses[0].Since = 1 }

func rivalIsOwn(w *world) { w.vmis["x"].Labels[names.ClusterLabel] = "blue" }

func published(vms ...string) func(*world) {
	return func(w *world) {
		w.otherSlices = map[string]string{}
		for _, vm := range vms {
			w.otherSlices[vm] = disputed
		}
	}
}

// noLongerReports leaves the disputed address in kvfleet's memory of the VM.
func noLongerReports(vm string) func(*world) {
	return func(w *world) { w.vmis[vm].Networks[0].Addresses[0].Remembered = true }
}

// reportsNothing is noLongerReports after a restart of kvfleet.
func reportsNothing(vm string) func(*world) {
	return func(w *world) { w.vmis[vm].Networks[0].Addresses = nil }
}

func silentNode(w *world)   { w.nodes["a"].Ready = corev1.ConditionUnknown }
func infraAddress(w *world) { w.infraAddresses = []string{disputed} }
func infraRange(w *world)   { w.infraRanges = []string{"192.0.2.0/24"} }

func TestAddressProof(t *testing.T) {
	type facts []func(*world)
	const (
		otherVLAN = "{networks: [{name: default, multus: {networkName: other}}]}"

		conflict   = names.VMAddressConflict
		notAllowed = names.VMAddressNotAllowed
	)
	elsewhere := ownLauncher("10.244.0.1")
	for _, test := range []struct {
		name  string
		spec  string
		facts facts
		// inSlice says that the twin's slice already has the VM at the address.
		inSlice bool
		// endpoint and node are why the address is refused for each, if it is.
		endpoint, node names.Reason
	}{
		{name: "on the pod network, the launcher's address counts", spec: bridge, facts: facts{ownLauncher(disputed)}},
		{name: "and no other", spec: bridge, facts: facts{elsewhere}, endpoint: notAllowed, node: notAllowed},
		{name: "except one in the network status", spec: bridge, facts: facts{elsewhere, attached("a", "", disputed)}},
		{name: "with no launcher known, the status serves", spec: bridge, facts: facts{infraRange}},
		{name: "but not with an infra address", spec: masquerade, facts: facts{infraAddress}, endpoint: conflict},
		{name: "a Multus address that IPAM assigned counts", spec: multus,
			facts: facts{elsewhere, attached("a", "infra/lan", disputed), infraRange, rival(multus)}},
		{name: "and no other on that network", spec: multus,
			facts: facts{elsewhere, attached("a", "infra/lan", "192.0.2.41")}, endpoint: notAllowed, node: notAllowed},
		{name: "IPAM on another network decides nothing", spec: multus,
			facts: facts{elsewhere, attached("a", "infra/other", "192.0.2.41")}},

		{name: "an infra Node's or a twin's address", spec: multus, facts: facts{infraAddress}, endpoint: conflict},
		{name: "an address in an infra range", spec: multus, facts: facts{infraRange}, endpoint: notAllowed},
		{name: "another launcher's address", spec: multus, facts: facts{rivalLauncher(disputed)}, endpoint: conflict},
		{name: "another launcher's on the same network", spec: multus, endpoint: conflict, node: conflict,
			facts: facts{rivalLauncher("10.244.0.2"), attached("x", "infra/lan", disputed)}},
		{name: "another launcher's on another attachment", spec: multus, endpoint: conflict,
			facts: facts{rivalLauncher("10.244.0.2"), attached("x", "infra/other", disputed)}},
		{name: "private networks may overlap", spec: bridge,
			facts: facts{ownLauncher(disputed), rival(bridge), rivalLauncher(disputed)}},

		{name: "a rival came first", spec: multus, facts: facts{rival(multus)}, endpoint: conflict, node: conflict},
		{name: "a rival on another network came first", spec: multus,
			facts: facts{rival(otherVLAN)}, endpoint: conflict},
		{name: "a rival came later", spec: multus, facts: facts{rival(multus), rivalCameLater}},
		{name: "a slice shows that the rival came first", spec: multus, endpoint: conflict, node: conflict,
			facts: facts{rival(multus), rivalCameLater, published("x")}},
		{name: "a rival behind masquerade made it up", spec: multus,
			facts: facts{rival(masquerade), rivalLauncher("10.244.0.2")}},
		{name: "a rival on the pod network made it up", spec: multus,
			facts: facts{rival(bridge), rivalLauncher("10.244.0.2")}},
		{name: "the tenant's own VM is no rival", spec: multus, facts: facts{rival(multus), rivalIsOwn}},

		{name: "a published static address stays", spec: bridge, inSlice: true,
			facts: facts{elsewhere}, node: notAllowed},
		{name: "and serves the VM's other twins", spec: bridge, facts: facts{elsewhere, published("a")}},
		{name: "a published address stays in an infra range", spec: multus, inSlice: true, facts: facts{infraRange}},
		{name: "and beside a rival", spec: multus, facts: facts{rival(otherVLAN), published("a", "x")}},
		{name: "and beside a launcher on a private network", spec: multus, inSlice: true,
			facts: facts{rivalLauncher("10.244.0.2"), attached("x", "", disputed)}},
		{name: "but not if it is an infra address", spec: multus, inSlice: true, facts: facts{infraAddress},
			endpoint: conflict},
		{name: "nor if it is another launcher's", spec: multus, inSlice: true, facts: facts{rivalLauncher(disputed)},
			endpoint: conflict},

		{name: "an address outlasts a gap in the guest's reports", spec: multus,
			facts: facts{noLongerReports("a"), published("a"), rival(multus)}},
		{name: "and a silent Node", spec: multus, facts: facts{noLongerReports("a"), published("a"), silentNode}},
		{name: "a silent Node keeps what it still reports", spec: multus,
			facts: facts{published("a"), silentNode, rival(multus)}},
		{name: "a lease that has passed on is given up", spec: multus, endpoint: conflict, node: conflict,
			facts: facts{noLongerReports("a"), published("a"), silentNode, rival(multus), rivalCameLater}},
		{name: "also after a restart", spec: multus, inSlice: true, endpoint: conflict, node: names.VMHasNoAddress,
			facts: facts{reportsNothing("a"), silentNode, rival(multus)}},
		{name: "also to the tenant's own VM", spec: multus, endpoint: conflict, node: conflict,
			facts: facts{noLongerReports("a"), published("a"), silentNode, rival(multus), rivalIsOwn}},
		{name: "and is not taken back", spec: multus, endpoint: conflict, node: conflict,
			facts: facts{noLongerReports("a"), rival(multus), rivalCameLater}},
		{name: "the next holder waits for the slices", spec: multus, endpoint: conflict, node: conflict,
			facts: facts{rival(multus), reportsNothing("x"), published("x")}},
		{name: "and then has the address", spec: multus, facts: facts{rival(multus), noLongerReports("x")}},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			w.run("a", "host-1")
			w.report("a", test.spec, status("host-1", disputed, ""))
			for _, add := range test.facts {
				add(w)
			}
			ip := netip.MustParseAddr(disputed)
			var last location.Location
			if test.inSlice {
				last = location.Location{Host: "host-1", Address: ip}
			}

			endpoint, cause := location.Locate(w.Tenant, w.vmis["a"], v4, w.nodes["a"], last)
			check(t, "cause for the endpoint", cause.Reason, test.endpoint)
			check(t, "endpoint at the address", endpoint.Address == ip, test.endpoint == "")

			nodeIP, cause := location.NodeAddress(w.Tenant, w.vmis["a"], v4, w.nodes["a"])
			check(t, "cause for the Node", cause.Reason, test.node)
			check(t, "Node at the address", nodeIP == ip, test.node == "")
		})
	}
}

func TestARefusedAddressGivesWayToTheNextReportedOne(t *testing.T) {
	w := newWorld()
	w.run("a", "host-1")
	w.report("a", multus, status("host-1", disputed+", 198.51.100.7", ""))
	infraAddress(w)
	w.place(ready("a"))
	w.settle()
	check(t, "routes", w.routes(), []string{"a 198.51.100.7 host-1"})
}

func TestAnEditedHostIsRepairedWithNoLauncherKnown(t *testing.T) {
	const migrated = "sourceNode: host-3, targetNode: host-1, targetNodeDomainReadyTimestamp: now, completed: true"
	for name, migration := range map[string]string{"never migrated": "", "migrated from a third host": migrated} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			w.run("a", "host-1")
			w.report("a", masquerade, status("host-1", "10.0.0.1", migration))
			w.place(ready("a"))
			w.settle()

			w.Written[0].Endpoints[0].NodeName = new("host-2")
			w.settle()
			check(t, "routes", w.routes(), []string{"a 10.0.0.1 host-1"})
		})
	}
}
