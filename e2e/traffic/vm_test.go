//go:build linux && traffic

package traffic

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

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
	proxy     kubeProxy
}

// addVM adds a VM that has booted: it has a ready Node and a kube-proxy.
func (t *tenant) addVM(host *network.Node, edits ...func(*lab.VMI)) *vm {
	v := t.launchVM(host, edits...)
	v.join()
	v.startKubeProxy()
	return v
}

// launchVM adds a running VMI with a ready launcher. Its guest refuses every connection.
func (t *tenant) launchVM(host *network.Node, edits ...func(*lab.VMI)) *vm {
	s := t.site
	v := &vm{tenant: t, net: s.infra.newNode(s.t, s.Lab.Unique("vm"))}
	v.attach(host)
	v.VM = t.NewVM(append(edits, func(vmi *lab.VMI) {
		vmi.Status.NodeName = host.Name
		vmi.Status.Interfaces[0] = lab.Interface("default", texts(v.net.Addrs)...)
	})...)
	v.CreateLauncherPod()
	return v
}

// join registers the VM's Node, and links the VM to the tenant's pod network.
func (v *vm) join(edits ...func(*corev1.Node)) {
	t := v.tenant
	v.Join(append(edits, func(node *corev1.Node) { node.Name = fmt.Sprint(t.Home, "-worker-", len(t.vms)) })...)
	for _, peer := range t.vms {
		network.Link(t.site.t, v.net, peer.net)
	}
	t.vms = append(t.vms, v)
}

func (v *vm) startKubeProxy(flags ...string) {
	s := v.tenant.site
	v.proxy = s.infra.startKubeProxy(s.t, v.net, v.tenant.Server, append(flags, "--hostname-override="+v.Node)...)
}

// answers holds when a request from where kvfleet runs gets this outcome at one of the VM's ports:
// a status code, or "refused".
func (v *vm) answers(port int32, want string) lab.Check {
	client := &http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	return func() error {
		url := fmt.Sprintf("http://%s:%d/healthz", v.IPv4, port)
		response, err := client.Get(url)
		if errors.Is(err, syscall.ECONNREFUSED) {
			return lab.Equal(url, "refused", want)
		}
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return lab.Equal(url, strconv.Itoa(response.StatusCode), want)
	}
}

// isChecked holds once kvfleet has a connection to the guest. A guest that has never answered is
// never held for its silence.
func (v *vm) isChecked() error {
	kvfleet := v.tenant.site.infra.kvfleet.Addrs[0].String()
	sockets, err := v.net.Command("ss", "--no-header", "--numeric", "--tcp", "state", "established").Output()
	if err == nil && !strings.Contains(strings.ReplaceAll(string(sockets), "]", ""), kvfleet+":") {
		return fmt.Errorf("kvfleet has no connection to %s", v.Name)
	}
	return err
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
