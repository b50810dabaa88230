package desired_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// The specs of VMIs with one network.
var (
	masquerade  = vmiSpec("pod: {}", "masquerade: {}")
	ownInnerNet = vmiSpec("pod: {vmNetworkCIDR: 10.7.0.0/24}", "masquerade: {}")
	passt       = vmiSpec("pod: {}", "binding: {name: passt}")
	bridge      = vmiSpec("pod: {}", "bridge: {}")
	multus      = vmiSpec("multus: {networkName: lan}", "bridge: {}")
)

func vmiSpec(network, binding string) string {
	const format = "{networks: [{name: default, %s}], domain: {devices: {interfaces: [{name: default, %s}]}}}"
	return fmt.Sprintf(format, network, binding)
}

// report gives a running VM of the tenant this spec and status, as if kvfleet had just started.
func (w *world) report(name, spec, status string) {
	var body model.VMIBody
	if err := yaml.Unmarshal([]byte("{spec: "+spec+", status: {phase: Running, "+status[1:]+"}"), &body); err != nil {
		panic(err)
	}
	labels := map[string]string{names.ClusterLabel: "blue"}
	meta := &metav1.ObjectMeta{Namespace: "infra", Name: name, UID: types.UID("uid-" + name), Labels: labels}
	w.vmis[name] = model.NewVMI(meta, &body)
}

// status is that of a VMI with these addresses, and these fields in its migrationState.
func status(host, addresses, migration string) string {
	const format = "{nodeName: %q, interfaces: [{name: default, ipAddresses: [%s]}], migrationState: {%s}}"
	return fmt.Sprintf(format, host, addresses, migration)
}

// reasons lists why VMs are left out or are no ordinary endpoints.
func (w *world) reasons() (found []names.Reason) {
	family := sliceplan.Compute(w.View).Families[0]
	for _, skip := range slices.Concat(family.Skips, family.Notes) {
		found = append(found, skip.Reason)
	}
	return found
}

// Each case starts with the VM a written at 10.0.0.1 on host-1, in the Pod source. The Pod target is on host-2.
func TestWhereAVMIs(t *testing.T) {
	const (
		source, target, moved = "a 10.0.0.1 host-1", "a 10.0.0.2 host-2", "a 10.0.0.1 host-2"

		begun   = "sourceNode: host-1, sourcePod: source, targetNode: host-2, targetPod: target"
		resumed = begun + ", targetNodeDomainReadyTimestamp: now"
		done    = resumed + ", endTimestamp: now, completed: true"
	)
	noLaunchers := func(w *world) { clear(w.launchers) }
	noTarget := func(w *world) { delete(w.launchers, "target") }
	for _, test := range []struct {
		name, spec, status string
		change             func(*world)
		want               string
		why                names.Reason
	}{
		{name: "memory is being copied", spec: masquerade, status: status("host-1", "10.0.0.1", begun), want: source},
		{name: "the guest has resumed", spec: masquerade, status: status("host-1", "10.0.0.1", resumed), want: target},
		{name: "also behind passt", spec: passt, status: status("host-1", "10.0.0.1", resumed), want: target},
		{name: "the host has followed and the address not", spec: masquerade,
			status: status("host-2", "10.0.0.1", done), want: target},
		{name: "with a bridge the address stays", spec: bridge, status: status("host-1", "10.0.0.1", resumed),
			want: moved},
		{name: "and with Multus, even while the status shows none", spec: multus, status: status("host-1", "", resumed),
			want: moved},
		{name: "it failed after the guest resumed", spec: masquerade,
			status: status("host-1", "10.0.0.1", resumed+", failed: true"), want: source},
		{name: "it was aborted", spec: masquerade,
			status: status("host-1", "10.0.0.1", begun+", endTimestamp: now, abortStatus: Succeeded"), want: source},
		{name: "an abort came too late", spec: masquerade,
			status: status("host-1", "10.0.0.1", resumed+", abortStatus: Failed"), want: target},
		{name: "the status has moved on", spec: masquerade, status: status("host-3", "10.0.0.3", done),
			want: "a 10.0.0.3 host-3"},
		{name: "the next one begins before the address has followed", spec: masquerade, want: target,
			status: status("host-2", "10.0.0.1", "sourceNode: host-2, targetNode: host-1, targetPod: back")},
		{name: "of two launchers on a host the target Pod counts", spec: masquerade,
			status: status("host-1", "10.0.0.1", resumed), want: target,
			change: func(w *world) { w.launch("a", "retry", "host-2", "10.0.0.9").Created = 1 }},
		{name: "and with none named, the one in the status", spec: masquerade, status: status("host-2", "10.0.0.2", ""),
			want:   target,
			change: func(w *world) { w.launch("a", "retry", "host-2", "10.0.0.9").Created = 1 }},
		{name: "the pause that ends a slow migration is over on the target", spec: masquerade, want: target,
			status: `{conditions: [{type: Paused, status: "True", reason: PausedByMigrationMonitor}], ` +
				status("host-1", "10.0.0.1", resumed)[1:]},
		{name: "a user's pause is not", spec: masquerade, want: target + " held", why: names.VMPaused,
			status: `{conditions: [{type: Paused, status: "True", reason: PausedByUser}], ` +
				status("host-1", "10.0.0.1", resumed)[1:]},

		{name: "the target Pod is missing", spec: masquerade, status: status("host-1", "10.0.0.1", resumed),
			change: noTarget, want: source, why: names.VMLauncherMissing},
		{name: "also with a bridge", spec: bridge, status: status("host-1", "10.0.0.1", resumed), change: noTarget,
			want: source, why: names.VMLauncherMissing},
		{name: "the target Pod is another VMI's", spec: masquerade, status: status("host-1", "10.0.0.1", resumed),
			want: source, why: names.VMLauncherMissing,
			change: func(w *world) { w.launchers["target"].VMI = "uid-x" }},
		{name: "an earlier attempt's Pod is no stand-in", spec: masquerade,
			status: status("host-1", "10.0.0.1", resumed), want: source, why: names.VMLauncherMissing,
			change: func(w *world) { noTarget(w); w.launch("a", "retry", "host-2", "10.0.0.9") }},
		{name: "the target Pod is on a third host", spec: masquerade, status: status("host-1", "10.0.0.1", resumed),
			want: source, why: names.VMStatusInvalid,
			change: func(w *world) { w.launchers["target"].Host = "host-3" }},
		{name: "the guest has resumed on no host", spec: masquerade, want: source, why: names.VMStatusInvalid,
			status: status("host-1", "10.0.0.1", "sourceNode: host-1, targetNodeDomainReadyTimestamp: now")},
		{name: "it runs on no host", spec: bridge, status: status("", "10.0.0.9", ""),
			want: source, why: names.VMStatusInvalid},
		{name: "an address cannot be parsed", spec: multus, status: status("host-1", "10.0.0.300", ""),
			want: source, why: names.VMStatusInvalid},
		{name: "with no last endpoint there is none", spec: masquerade,
			status: status("host-1", "10.0.0.1", resumed), why: names.VMLauncherMissing,
			change: func(w *world) { noTarget(w); w.Written = nil }},

		{name: "with no launcher the old address does not move", spec: masquerade,
			status: status("host-2", "10.0.0.1", done), change: noLaunchers,
			want: source, why: names.VMLauncherMissing},
		{name: "and the new one serves", spec: masquerade,
			status: status("host-2", "10.0.0.2", done), change: noLaunchers, want: target},
		{name: "but never the inner one", spec: masquerade,
			status: status("host-1", "10.0.2.2", ""), change: noLaunchers, want: source},
		{name: "whatever its range", spec: ownInnerNet, status: status("host-1", "10.7.0.2", ""), change: noLaunchers,
			want: source},
		{name: "a launcher may have an address in that range", spec: masquerade,
			status: status("host-1", "10.0.2.9", ""), want: "a 10.0.2.9 host-1",
			change: func(w *world) { w.launch("a", "source", "host-1", "10.0.2.9") }},
		{name: "behind masquerade a guest chooses nothing", spec: masquerade, status: status("host-1", "192.0.2.1", ""),
			want: source},

		{name: "on a user-defined network the Pod's status has another address", spec: passt, want: "a 10.8.0.1 host-1",
			status: "{nodeName: host-1, interfaces: [{name: default, podInterfaceName: ovn-udn1, " +
				"ipAddress: 10.8.0.1}]}",
			change: func(w *world) {
				w.launchers["source"].Attachments = []model.Attachment{{IP: netip.MustParseAddr("10.8.0.1")}}
			}},
		{name: "of several the launcher's is first", spec: bridge,
			status: status("host-2", "10.0.0.200, 10.0.0.1, 10.0.0.2", ""), want: target},
		{name: "then the one in use", spec: multus, status: status("host-1", "10.0.0.200, 10.0.0.1", ""), want: source,
			change: func(w *world) { noLaunchers(w); w.nodes["a"].Addresses = addresses("10.0.0.200") }},
		{name: "a Node's address that the VM does not report is none", spec: multus,
			status: status("host-1", "", ""), why: names.VMHasNoAddress,
			change: func(w *world) {
				w.Written, w.nodes["a"].Addresses, w.nodes["a"].ProvidedIPs = nil, addresses("10.0.0.1"), "10.0.0.1"
			}},
	} {
		for _, tenant := range []string{"up", "down"} {
			t.Run(test.name+"/tenant "+tenant, func(t *testing.T) {
				w := newWorld()
				w.run("a", "host-1", "10.0.0.1")
				w.launch("a", "source", "host-1", "10.0.0.1")
				w.launch("a", "target", "host-2", "10.0.0.2")
				w.place(ready("a"))
				w.settle()

				w.report("a", test.spec, test.status)
				if test.change != nil {
					test.change(w)
				}
				if tenant == "down" {
					w.loseTenant()
				}
				w.settle()
				check(t, "route", strings.Join(w.routes(), ", "), test.want)
				check(t, "writes of a second pass", w.settle(), nil)
				if w.Written != nil {
					check(t, "reason", strings.Trim(fmt.Sprint(w.reasons()), "[]"), string(test.why))
				}
			})
		}
	}
}

func TestTheNodeChoosesAmongReportedAddresses(t *testing.T) {
	w := newWorld()
	w.run("a", "host-1", "10.0.0.200", "10.0.0.1", "10.0.0.2")
	w.place(ready("a"))
	w.nodes["a"].Addresses = addresses("10.0.0.1")
	w.settle()
	check(t, "by its InternalIP", w.routes(), []string{"a 10.0.0.1 host-1"})
	w.nodes["a"].ProvidedIPs = "10.0.0.2"
	w.settle()
	check(t, "by its provided IP", w.routes(), []string{"a 10.0.0.2 host-1"})
}

// Migrations follow each other in KubeVirt's steps, some fail, old Pods linger, and kvfleet misses
// steps as a restart would. After each step that it sees, the slice says where the guest is.
func TestEveryMigrationIsFollowedInOneWrite(t *testing.T) {
	type side struct{ pod, host, ip string }
	for seed := range uint64(200) {
		random, w := rand.New(rand.NewPCG(seed, 2)), newWorld()
		spec := []string{masquerade, masquerade, bridge, multus}[seed%4]
		guest := side{"pod-0", "host-0", "10.0.0.1"}
		shown, state := guest, ""
		w.run("a", guest.host, guest.ip)
		w.launch("a", guest.pod, guest.host, guest.ip)
		w.place(ready("a"))
		w.settle()
		if seed%3 == 0 {
			w.loseTenant()
		}
		step := func() {
			if random.IntN(4) == 0 {
				return
			}
			w.report("a", spec, status(shown.host, shown.ip, state))
			before, writes := w.routes(), w.settle()
			want := []string{"a " + guest.ip + " " + guest.host}
			if !slices.Equal(w.routes(), want) || len(writes) > 1 || slices.Equal(before, want) && len(writes) > 0 {
				t.Fatalf("seed %d, status on %v with %q: wrote %v, got %v, want %v",
					seed, shown, state, writes, w.routes(), want)
			}
		}
		for n := 1; n <= 6; n++ {
			from, to := guest, side{fmt.Sprint("pod-", n), guest.host, fmt.Sprint("10.0.1.", n)}
			for to.host == from.host {
				to.host = fmt.Sprint("host-", random.IntN(3))
			}
			w.launch("a", to.pod, to.host, to.ip)
			if spec != masquerade {
				to.ip = from.ip
			}
			step()
			state = fmt.Sprintf("sourceNode: %s, sourcePod: %s, targetNode: %s, targetPod: %s",
				from.host, from.pod, to.host, to.pod)
			step()
			left := to
			if random.IntN(3) == 0 {
				state += ", failed: true, endTimestamp: now"
			} else {
				guest, left, state = to, from, state+", targetNodeDomainReadyTimestamp: now"
				step()
				shown.host, state = to.host, state+", endTimestamp: now"
			}
			step()
			if random.IntN(2) == 0 {
				delete(w.launchers, left.pod)
			}
			state += ", completed: true"
			step()
			if random.IntN(3) > 0 {
				shown.ip = guest.ip
				step()
			}
		}
	}
}
