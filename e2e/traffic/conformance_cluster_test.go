//go:build linux && traffic && conformance

package traffic

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

// clusterPodRange holds the pod range of each worker.
const clusterPodRange = "10.244.0.0/16"

func workerPodRange(index int) netip.Prefix {
	return netip.MustParsePrefix(fmt.Sprintf("10.244.%d.0/24", index))
}

// conformanceFile returns the path of something that hack/conformance-assets.sh has made.
func conformanceFile(name string) string { return filepath.Join(os.Getenv("CONFORMANCE_DIR"), name) }

// startRealCluster starts kvfleet, and a tenant that runs real pods on two workers.
func startRealCluster(t *testing.T) *tenant {
	i := startInfra(t, func(options *lab.Options) {
		options.SingleStack, options.TenantServers, options.TenantControllers = true, 1, []string{"*"}
		options.ServerFlags = []string{
			"--service-node-port-range=30000-32767", // the tests pick node ports from this range
			"--kubelet-preferred-address-types=InternalIP",
		}
	})
	s := &site{Fleet: i.NewFleet(t), t: t, infra: i, client: i.newOutsideClient(t)}
	cluster := s.newTenant(lab.TenantOptions{Whole: true})
	s.Run()
	i.spawn(t, "scheduler", exec.Command(i.Binary("kube-scheduler"),
		"--kubeconfig="+cluster.Server.Kubeconfig, "--leader-elect=false", "--secure-port=0"))
	cluster.startDNS()

	// In layer 2 mode, one host gets all of a Local Service's traffic, and passes it only to its own VMs.
	// Some cases require answers from the pods of both workers, so those share a host.
	for range 2 {
		cluster.addWorker(i.hosts[1])
	}
	cluster.routePods()
	for _, v := range cluster.vms {
		s.Within(3*time.Minute, v.NodeHas(takesPods))
	}
	return cluster
}

// newOutsideClient returns a client that is outside the Nodes' /16. The tests take any source inside it for a Node.
func (i *infra) newOutsideClient(t *testing.T) *network.Client {
	node := network.NewNode(t, "client", []netip.Addr{netip.MustParseAddr("198.51.100.1")})
	i.lan.Join(t, node, serviceRanges...)
	for _, host := range i.hosts {
		host.RouteToLAN(t, node.Prefixes()...)
	}
	return &network.Client{Node: node}
}

// startDNS runs CoreDNS where kvfleet runs, which every pod can reach.
func (t *tenant) startDNS() {
	const corefile = ". {\n kubernetes cluster.local {\n  kubeconfig %s %s\n }\n}\n"
	s := t.site
	path := s.File("corefile", fmt.Sprintf(corefile, t.Server.Kubeconfig, lab.KubeconfigEntry))
	s.infra.spawn(s.t, "coredns", exec.Command(conformanceFile("bin/coredns"), "-conf="+path))
}

// addWorker adds a VM with a kubelet, containerd and kube-proxy. The kubelet registers the Node, and kvfleet
// initialises it.
func (t *tenant) addWorker(host *network.Node) {
	s := t.site
	v := t.launchVM(host)
	v.startKubeProxy("--cluster-cidr=" + clusterPodRange) // the kubelet shares its way to the API server

	node := exec.Command("testdata/node/start.sh", v.net.Name)
	node.Env = append(os.Environ(),
		"NODE_NAME="+v.Node, "POD_RANGE="+workerPodRange(len(t.vms)).String(),
		"DNS_ADDRESS="+s.infra.kvfleet.Addrs[0].String(), "KUBECONFIG="+t.Server.Kubeconfig,
		"KUBELET="+s.infra.Binary("kubelet"), "IMAGE_ARCHIVE="+conformanceFile("agnhost.tar"))
	s.infra.spawn(s.t, "node-"+v.net.Name, node)
	t.vms = append(t.vms, v)
}

// routePods does a network plugin's work: pods reach each other directly, and all else from their VM's address.
func (t *tenant) routePods() {
	s := t.site
	for index, v := range t.vms {
		for peerIndex, peer := range t.vms[:index] {
			network.Link(s.t, v.net, peer.net)
			v.net.Route(s.t, peer.net, workerPodRange(peerIndex))
			peer.net.Route(s.t, v.net, workerPodRange(index))
		}
		masquerade := v.net.Command("iptables", "--wait", "-t", "nat", "-A", "POSTROUTING",
			"-s", clusterPodRange, "!", "-d", clusterPodRange, "-j", "MASQUERADE")
		if output, err := masquerade.CombinedOutput(); err != nil {
			s.t.Fatalf("%s: %v\n%s", masquerade, err, output)
		}
	}
}

func takesPods(node *corev1.Node) error {
	isReady := slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
	})
	if !isReady {
		return fmt.Errorf("%s is not ready: %v", node.Name, node.Status.Conditions)
	}
	return lab.Equal("taints of "+node.Name, node.Spec.Taints, nil)
}
