//go:build linux && traffic

package traffic

import (
	"fmt"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

// guestPause is how long a guest stands still at the end of a live migration.
const guestPause = 400 * time.Millisecond

// vm is a VMI with its launcher, its Node, and the namespace in which that Node's kube-proxy runs.
type vm struct {
	*lab.VM
	tenant    *tenant
	net, host *network.Node
}

func (t *tenant) addVM(host *network.Node, edits ...func(*lab.VMI)) *vm {
	s := t.site
	v := &vm{tenant: t, net: s.infra.newNode(s.t, s.Lab.Unique("vm"))}
	v.attach(host)
	v.VM = t.NewVM(append(edits, func(vmi *lab.VMI) {
		vmi.Status.NodeName = host.Name
		vmi.Status.Interfaces = []kubevirtv1.VirtualMachineInstanceNetworkInterface{lab.Interface("default", texts(v.net.Addrs)...)}
	})...).Join(func(node *corev1.Node) { node.Name = fmt.Sprint(t.Home, "-worker-", len(t.vms)) })
	v.CreateLauncherPod()
	for _, peer := range t.vms {
		network.Link(s.t, v.net, peer.net) // the tenant's pod network
	}
	s.infra.startKubeProxy(s.t, v.net, t.Server, "--hostname-override="+v.Node)
	t.vms = append(t.vms, v)
	return v
}

// attach puts the VM behind a host, and routes to it from the other host as a CNI plugin would.
func (v *vm) attach(host *network.Node) {
	s := v.tenant.site
	v.host = host
	network.Link(s.t, host, v.net)
	v.net.Route(s.t, host, anywhere...)
	s.infra.otherHost(host).Route(s.t, host, v.net.Prefixes()...)
}

// beginMigration starts a migration to the other host. The guest still runs where it was.
func (v *vm) beginMigration() *lab.Migration {
	infra := v.tenant.site.infra
	to := v.NextPlace(infra.otherHost(v.host).Name)
	if !infra.hasIPv6 {
		to.IPv6 = ""
	}
	return v.PrepareMigration(to).Start()
}

// switchOver stops the guest, and lets it go on behind the target host with the addresses that it
// has there. The VMI says nothing of that until m.Resume.
func (v *vm) switchOver(m *lab.Migration) {
	s := v.tenant.site
	resumes := time.Now().Add(guestPause)
	thaw := v.net.Freeze(s.t)
	network.Unlink(s.t, v.host, v.net)
	v.net.Addrs = nil
	for _, address := range m.To.Addresses() {
		v.net.Addrs = append(v.net.Addrs, netip.MustParseAddr(address))
	}
	v.attach(s.infra.otherHost(v.host))
	time.Sleep(time.Until(resumes))
	thaw()
}

// pause freezes the guest, and then says so in its VMI.
func (v *vm) pause() (unpause func()) {
	thaw := v.net.Freeze(v.tenant.site.t)
	v.Pause()
	return func() {
		thaw()
		v.Unpause()
	}
}
