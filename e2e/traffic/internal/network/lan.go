//go:build linux

package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// LANDevice is the interface by which each member reaches the LAN.
const LANDevice = "lan"

// LAN is an Ethernet segment. Its members find each other, and announced addresses, by ARP and NDP.
type LAN struct {
	bridge *Node

	mu      sync.Mutex
	members map[string]*Node // by hardware address
}

// NewLAN makes a segment with no members.
func NewLAN(t testing.TB) *LAN {
	t.Helper()
	l := &LAN{bridge: NewNode(t, "switch", nil), members: map[string]*Node{}}
	l.bridge.ip(t, "link add name bridge up type bridge mcast_snooping 0")
	return l
}

// Join plugs a node in, and sends its packets for the destinations onto the segment.
func (l *LAN) Join(t testing.TB, n *Node, destinations ...netip.Prefix) {
	t.Helper()
	l.mu.Lock()
	hardware := net.HardwareAddr{2, 0, 0, 0, 0, byte(len(l.members) + 1)}.String()
	l.members[hardware] = n
	l.mu.Unlock()

	l.bridge.ip(t, fmt.Sprintf("link add name %s up master bridge type veth peer name %s address %s netns %s",
		n.Name, LANDevice, hardware, n.Name))
	commands := []string{"link set dev " + LANDevice + " up"}
	for _, own := range n.Prefixes() {
		commands = append(commands, fmt.Sprintf("address add %s dev %s noprefixroute", own, LANDevice))
	}
	n.ip(t, commands...)
	n.RouteToLAN(t, destinations...)
}

// RouteToLAN sends a member's packets for the destinations onto the segment.
func (n *Node) RouteToLAN(t testing.TB, destinations ...netip.Prefix) {
	t.Helper()
	for _, to := range destinations {
		if n.Addr(to.Addr()).IsValid() {
			n.ip(t, fmt.Sprintf("route add %s dev %s", to, LANDevice))
		}
	}
}

// Announcers sends one ARP request from a member, and returns those who answer it, sorted by name.
func (l *LAN) Announcers(from *Node, addr netip.Addr) ([]*Node, error) {
	const wait = 300 * time.Millisecond
	socket, err := from.requestARP(addr)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	if err := socket.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return nil, err
	}
	var found []*Node
	for {
		var reply arpPacket
		if err := binary.Read(socket, binary.BigEndian, &reply); errors.Is(err, os.ErrDeadlineExceeded) {
			slices.SortFunc(found, func(a, b *Node) int { return strings.Compare(a.Name, b.Name) })
			return slices.Compact(found), nil
		} else if err != nil {
			return nil, err
		}
		if reply.Operation == arpReply && reply.SenderIP == addr.As4() {
			l.mu.Lock()
			found = append(found, l.members[net.HardwareAddr(reply.SenderHardware[:]).String()])
			l.mu.Unlock()
		}
	}
}

const arpRequest, arpReply = 1, 2

// arpPacket is RFC 826's, for IPv4 over Ethernet.
type arpPacket struct {
	HardwareType, ProtocolType uint16
	HardwareSize, ProtocolSize uint8
	Operation                  uint16
	SenderHardware             [6]byte
	SenderIP                   [4]byte
	TargetHardware             [6]byte
	TargetIP                   [4]byte
}

// requestARP broadcasts a request for addr, and returns the socket at which the replies arrive.
func (n *Node) requestARP(addr netip.Addr) (socket *os.File, err error) {
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP))
	err = n.inside(func() error {
		device, err := net.InterfaceByName(LANDevice)
		if err != nil {
			return err
		}
		request, err := binary.Append(nil, binary.BigEndian, arpPacket{
			HardwareType: unix.ARPHRD_ETHER, ProtocolType: unix.ETH_P_IP, HardwareSize: 6, ProtocolSize: 4,
			Operation:      arpRequest,
			SenderHardware: [6]byte(device.HardwareAddr), SenderIP: n.Addr(addr).As4(), TargetIP: addr.As4(),
		})
		if err != nil {
			return err
		}
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(protocol))
		if err != nil {
			return err
		}
		socket = os.NewFile(uintptr(fd), "arp")
		everyone := &unix.SockaddrLinklayer{
			Protocol: protocol, Ifindex: device.Index, Halen: 6, Addr: [8]byte{255, 255, 255, 255, 255, 255},
		}
		if err := unix.Sendto(fd, request, 0, everyone); err != nil {
			return errors.Join(err, socket.Close())
		}
		return nil
	})
	return socket, err
}
