//go:build linux && traffic

package traffic

import (
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

var (
	// Clients have routes to these ranges only, and every address pool lies in them.
	serviceRanges = []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24"), netip.MustParsePrefix("2001:db8:113::/64")}
	anywhere      = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
)

// infra is what all scenarios share: the API servers, MetalLB, and two linked hosts on one LAN.
type infra struct {
	*lab.Lab
	lan   *network.LAN
	hosts []*network.Node
	// kvfleet is where the replicas run. Like a Pod of the first host, it reaches every VM.
	kvfleet *network.Node
	hasIPv6 bool

	nodesMade, poolsMade atomic.Int32
}

func startInfra(t *testing.T, edits ...func(*lab.Options)) *infra {
	network.Sandbox(t)
	options := lab.Options{
		TenantServers: 2, TenantControllers: []string{"endpointslice"}, NoAllocator: true, NoClusterAPI: true,
		// kube-proxy binds health check ports, so keep them apart from the lab's and the ephemeral ones.
		ServerFlags: []string{"--service-node-port-range=10300-11999"},
	}
	for _, edit := range edits {
		edit(&options)
	}
	l, err := lab.Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	i := &infra{Lab: l, hasIPv6: network.HasIPv6() && !options.SingleStack}
	i.kvfleet = network.SandboxNode(t, "kvfleet", i.newAddresses())
	i.lan = network.NewLAN(t)
	t.Cleanup(func() {
		if err := l.Stop(); err != nil {
			t.Error(err)
		}
	})

	f := l.NewFleet(t)
	i.startMetalLB(t, f)
	for index := range 2 {
		host := i.newNode(t, lab.Host(index))
		i.lan.Join(t, host)
		lab.EditStatus(f, l.Infra, "", host.Name, func(node *corev1.Node) {
			setReady(corev1.ConditionTrue)(node)
			for _, addr := range host.Addrs {
				address := corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: addr.String()}
				node.Status.Addresses = append(node.Status.Addresses, address)
			}
		})
		// Listening on all addresses, the two IP families would compete for each health check port.
		i.startKubeProxy(t, host, l.Infra, "--hostname-override="+host.Name, "--nodeport-addresses=primary")
		i.startSpeaker(t, f, host)
		i.hosts = append(i.hosts, host)
	}
	// MetalLB would elect the lab's other Nodes too, and they have no speaker.
	for index := len(i.hosts); index < lab.Hosts; index++ {
		f.Delete(l.Infra, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: lab.Host(index)}})
	}
	network.Link(t, i.hosts[0], i.hosts[1])
	network.Link(t, i.hosts[0], i.kvfleet)
	i.kvfleet.Route(t, i.hosts[0], anywhere...)
	i.hosts[1].Route(t, i.hosts[0], i.kvfleet.Prefixes()...)
	return i
}

func setReady(status corev1.ConditionStatus) func(*corev1.Node) {
	return func(node *corev1.Node) {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status}}
	}
}

// otherHost returns the one of the two hosts that is not host.
func (i *infra) otherHost(host *network.Node) *network.Node {
	return i.hosts[1-slices.Index(i.hosts, host)]
}

func (i *infra) newNode(t *testing.T, name string) *network.Node {
	t.Helper()
	return network.NewNode(t, name, i.newAddresses())
}

func (i *infra) newAddresses() []netip.Addr {
	n := i.nodesMade.Add(1)
	addrs := []netip.Addr{netip.MustParseAddr(fmt.Sprintf("10.1.%d.%d", n>>8, n&255))}
	if i.hasIPv6 {
		addrs = append(addrs, netip.MustParseAddr(fmt.Sprintf("fd00:1::%x", n)))
	}
	return addrs
}

// kubeProxy is a running kube-proxy.
type kubeProxy struct {
	*lab.Process
	apiServer *network.Relay
}

// Kill ends the program and leaves its rules in force. Another can then start in the same node.
func (p kubeProxy) Kill() {
	p.Process.Kill()
	p.apiServer.Close()
}

// startKubeProxy keeps kube-proxy's defaults, except that it leaves the machine's connection
// tracking settings alone.
func (i *infra) startKubeProxy(t *testing.T, node *network.Node, server *lab.Server, flags ...string) kubeProxy {
	t.Helper()
	relay := node.Expose(t, strings.TrimPrefix(server.Config.Host, "https://"))
	flags = append([]string{
		"--kubeconfig=" + server.Kubeconfig, "--proxy-mode=iptables",
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
	}, flags...)
	return kubeProxy{i.spawn(t, "kube-proxy-"+node.Name, node.Command(i.Binary("kube-proxy"), flags...)), relay}
}

// spawn runs a program until the test ends, and shows the end of its log if the test failed.
func (i *infra) spawn(t *testing.T, name string, cmd *exec.Cmd) *lab.Process {
	t.Helper()
	process, err := i.SpawnCommand(name, cmd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		process.Kill()
		if log := process.Log(); t.Failed() {
			t.Logf("the log of %s ends:\n%s", name, log[max(0, len(log)-1500):])
		}
	})
	return process
}
