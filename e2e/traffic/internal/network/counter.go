//go:build linux

package network

import (
	"net/netip"
	"regexp"
	"strconv"
	"testing"
)

var packetCount = regexp.MustCompile(`-c (\d+) \d+`)

// CountPackets starts to count the packets from a source that arrive at the node, whether they are
// then answered or dropped. It returns a function that reads the count.
func (n *Node) CountPackets(t testing.TB, from netip.Addr) func() int {
	t.Helper()
	rule := func(args ...string) string {
		return run(t, n.Command(iptablesFor(from), append([]string{"--wait", "--table=raw"}, args...)...))
	}
	rule("--flush", "PREROUTING")
	rule("--append", "PREROUTING", "--source", from.String())
	return func() int {
		listing := rule("--verbose", "--list-rules", "PREROUTING", "1")
		match := packetCount.FindStringSubmatch(listing)
		if match == nil {
			t.Fatalf("no packet count in %q", listing)
		}
		count, _ := strconv.Atoi(match[1])
		return count
	}
}
