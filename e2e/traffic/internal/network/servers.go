//go:build linux

package network

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"
)

// EchoPort is where Echo answers, over HTTP and over UDP.
const EchoPort = 8080

// Answer is what an echo server says.
type Answer struct {
	// Pod is the name of the node that the server runs in.
	Pod string
	// Peer is where the request came from, as the server saw it.
	Peer netip.Addr
}

// Echo answers requests in the node until stop is called.
func (n *Node) Echo(t testing.TB) (stop func()) {
	t.Helper()
	answer := func(peer string) []byte {
		body, _ := json.Marshal(Answer{Pod: n.Name, Peer: netip.MustParseAddrPort(peer).Addr()})
		return body
	}

	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(answer(r.RemoteAddr)) })
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: handler}
	var sockets []net.PacketConn
	for _, addr := range n.Addrs {
		address := netip.AddrPortFrom(addr, EchoPort).String()
		listener := n.listen(t, address)
		go func() { _ = server.Serve(listener) }()

		var socket net.PacketConn
		err := n.inside(func() (err error) { socket, err = net.ListenPacket("udp", address); return err })
		if err != nil {
			t.Fatal(err)
		}
		sockets = append(sockets, socket)
		go func() {
			for {
				_, peer, err := socket.ReadFrom(make([]byte, 1))
				if err != nil {
					return
				}
				_, _ = socket.WriteTo(answer(peer.String()), peer)
			}
		}()
	}
	return func() {
		_ = server.Close()
		for _, socket := range sockets {
			_ = socket.Close()
		}
	}
}

// Relay carries a node's connections to a server on the sandbox's loopback.
type Relay struct {
	listener net.Listener
	paused   sync.RWMutex
}

// Expose makes a server on the sandbox's loopback reachable at the same address inside the node.
// It stands for the management network, over which kube-proxy reaches its API server.
func (n *Node) Expose(t testing.TB, address string) *Relay {
	t.Helper()
	r := &Relay{listener: n.listen(t, address)}
	t.Cleanup(r.Close)
	go func() {
		for {
			conn, err := r.listener.Accept()
			if err != nil {
				return
			}
			go r.carry(conn, address)
		}
	}()
	return r
}

// Pause delays what the server sends until Resume.
func (r *Relay) Pause() { r.paused.Lock() }

// Resume undoes Pause.
func (r *Relay) Resume() { r.paused.Unlock() }

// Close frees the address in the node.
func (r *Relay) Close() { _ = r.listener.Close() }

func (r *Relay) carry(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(pausableWriter{client, &r.paused}, server)
}

type pausableWriter struct {
	io.Writer
	paused *sync.RWMutex
}

func (w pausableWriter) Write(data []byte) (int, error) {
	w.paused.RLock()
	defer w.paused.RUnlock()
	return w.Writer.Write(data)
}

func (n *Node) listen(t testing.TB, address string) (listener net.Listener) {
	t.Helper()
	if err := n.inside(func() (err error) { listener, err = net.Listen("tcp", address); return err }); err != nil {
		t.Fatal(err)
	}
	return listener
}
