//go:build linux

// Package network builds routed networks out of Linux namespaces, and sends requests through them.
// It works only inside a Sandbox, whose end removes all that was made.
package network

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Node is a network namespace that forwards packets: a machine, a VM or a pod.
type Node struct {
	// Name is also that of the interface that leads to it from a neighbour, so it is at most 15 bytes.
	Name string
	// Addrs has one address for each IP family.
	Addrs []netip.Addr
}

// NewNode makes a namespace that is linked to nothing.
func NewNode(t testing.TB, name string, addrs []netip.Addr) *Node {
	t.Helper()
	run(t, exec.Command("ip", "netns", "add", name))
	return configure(t, &Node{Name: name, Addrs: addrs})
}

// SandboxNode returns the sandbox's own namespace, in which the test and the lab's programs run.
// Call it before any other function that takes or makes a Node.
func SandboxNode(t testing.TB, name string, addrs []netip.Addr) *Node {
	t.Helper()
	run(t, exec.Command("ip", "netns", "attach", name, strconv.Itoa(os.Getpid())))
	return configure(t, &Node{Name: name, Addrs: addrs})
}

func configure(t testing.TB, n *Node) *Node {
	t.Helper()
	n.ip(t, "link set lo up")
	settings := map[string]string{
		"ipv4/ip_forward": "1", "ipv4/conf/all/rp_filter": "0", "ipv4/conf/default/rp_filter": "0",
	}
	if n.Addr(netip.IPv6Unspecified()).IsValid() {
		settings["ipv6/conf/all/forwarding"] = "1"
		settings["ipv6/conf/default/accept_dad"] = "0" // or each new link is dead for a second
	}
	for key, value := range settings {
		if err := n.inside(func() error { return os.WriteFile("/proc/sys/net/"+key, []byte(value), 0) }); err != nil {
			t.Fatal(err)
		}
	}
	return n
}

func (n *Node) String() string { return n.Name }

// Addr returns the node's address of the same family as like.
func (n *Node) Addr(like netip.Addr) netip.Addr {
	for _, addr := range n.Addrs {
		if addr.Is4() == like.Is4() {
			return addr
		}
	}
	return netip.Addr{}
}

// Prefixes returns the node's addresses as destinations for Route.
func (n *Node) Prefixes() []netip.Prefix {
	var prefixes []netip.Prefix
	for _, addr := range n.Addrs {
		prefixes = append(prefixes, netip.PrefixFrom(addr, addr.BitLen()))
	}
	return prefixes
}

// Link joins two nodes with a cable, over which each reaches the other.
func Link(t testing.TB, a, b *Node) {
	t.Helper()
	a.ip(t, fmt.Sprintf("link add name %s type veth peer name %s netns %s", b.Name, a.Name, b.Name))
	a.plug(t, b)
	b.plug(t, a)
}

// Unlink removes the cable between two nodes, and with it the routes that used it.
func Unlink(t testing.TB, a, b *Node) {
	t.Helper()
	a.ip(t, "link delete dev "+b.Name)
}

func (n *Node) plug(t testing.TB, peer *Node) {
	t.Helper()
	commands := []string{"link set dev " + peer.Name + " up"}
	for _, own := range n.Prefixes() {
		commands = append(commands,
			fmt.Sprintf("address add %s dev %s noprefixroute", own, peer.Name),
			fmt.Sprintf("route replace %s dev %s", peer.Addr(own.Addr()), peer.Name))
	}
	n.ip(t, commands...)
}

// Route sends packets for the destinations through a neighbour. An earlier route through another
// neighbour stays, for sockets that are bound to that link.
func (n *Node) Route(t testing.TB, via *Node, destinations ...netip.Prefix) {
	t.Helper()
	for _, to := range destinations {
		if gateway := via.Addr(to.Addr()); gateway.IsValid() {
			n.ip(t, fmt.Sprintf("route append %s via %s dev %s", to, gateway, via.Name))
		}
	}
}

// Masquerade links a guest to the node, and translates addresses as KubeVirt's masquerade binding does
// in a launcher: the guest gets all that arrives for the node's IPv4 address, and never has that address.
func (n *Node) Masquerade(t testing.TB, guest *Node) {
	t.Helper()
	outer, inner := n.Addrs[0].String(), guest.Addrs[0].String()
	Link(t, n, guest)
	guest.Route(t, n, netip.MustParsePrefix("0.0.0.0/0"))
	for _, rule := range [][]string{
		{"-A", "PREROUTING", "-d", outer, "-j", "DNAT", "--to-destination", inner},
		{"-A", "POSTROUTING", "-s", inner, "-j", "MASQUERADE"},
	} {
		run(t, n.Command("iptables", append([]string{"--wait", "-t", "nat"}, rule...)...))
	}
}

// Freeze makes the node neither receive nor send, as a machine that stands still does.
func (n *Node) Freeze(t testing.TB) (thaw func()) {
	t.Helper()
	change := func(action string) {
		const rules = "*mangle\n%[1]s PREROUTING ! -i lo -j DROP\n%[1]s POSTROUTING ! -o lo -j DROP\nCOMMIT\n"
		for _, addr := range n.Addrs {
			cmd := n.Command(iptablesFor(addr)+"-restore", "--wait", "--noflush")
			cmd.Stdin = strings.NewReader(fmt.Sprintf(rules, action))
			run(t, cmd)
		}
	}
	change("--insert")
	return func() { change("--delete") }
}

func iptablesFor(addr netip.Addr) string {
	if addr.Is6() {
		return "ip6tables"
	}
	return "iptables"
}

// Command returns a command that runs inside the node.
func (n *Node) Command(program string, args ...string) *exec.Cmd {
	return exec.Command("ip", append([]string{"netns", "exec", n.Name, program}, args...)...)
}

func (n *Node) ip(t testing.TB, commands ...string) {
	t.Helper()
	cmd := exec.Command("ip", "-netns", n.Name, "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n"))
	run(t, cmd)
}

func run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// inside calls f on a thread that is in the node. Sockets that f opens stay there.
func (n *Node) inside(f func() error) error {
	namespace, err := os.Open(filepath.Join("/run/netns", n.Name))
	if err != nil {
		return err
	}
	defer namespace.Close()

	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			result <- fmt.Errorf("enter %s: %w", n.Name, err)
			return
		}
		result <- f()
	}()
	return <-result
}
