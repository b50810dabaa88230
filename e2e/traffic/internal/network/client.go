//go:build linux

package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"
)

// Protocol is the way in which a request is sent.
type Protocol string

const (
	// TCP is one HTTP request on a connection of its own.
	TCP Protocol = "tcp"
	// UDP is one datagram. It is never repeated, so it shows losses that TCP would hide.
	UDP Protocol = "udp"
)

const (
	timeout   = 5 * time.Second
	firstPort = 1024
)

// Client sends requests from a node.
type Client struct {
	*Node
	sent atomic.Int64
}

// Result is the fate of one request.
type Result struct {
	Answer
	Err            error
	Protocol       Protocol
	To             netip.AddrPort
	Via            string
	Sent, Finished time.Time
}

func (r Result) String() string {
	return fmt.Sprintf("%s to %v through %s at %s: answer %v, error %v",
		r.Protocol, r.To, r.Via, r.Sent.Format(time.StampMilli), r.Answer, r.Err)
}

// Ask sends one request to an echo server over the LAN, to whichever member announces the address.
func (c *Client) Ask(ctx context.Context, protocol Protocol, to netip.AddrPort) Result {
	return c.AskVia(ctx, LANDevice, protocol, to)
}

// AskVia is Ask through the interface called via, which may be that to a neighbour.
func (c *Client) AskVia(ctx context.Context, via string, protocol Protocol, to netip.AddrPort) Result {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	fetch := c.get
	if protocol == UDP {
		fetch = c.exchange
	}
	r := Result{Protocol: protocol, To: to, Via: via, Sent: time.Now()}
	var body []byte
	if body, r.Err = fetch(ctx, via, to); r.Err == nil {
		r.Err = json.Unmarshal(body, &r.Answer)
	}
	r.Finished = time.Now()
	return r
}

// Healthy reports whether a neighbour's health check port answers 200.
func (c *Client) Healthy(ctx context.Context, host *Node, port uint16) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := c.get(ctx, host.Name, netip.AddrPortFrom(host.Addrs[0], port))
	return err == nil
}

func (c *Client) get(ctx context.Context, via string, to netip.AddrPort) ([]byte, error) {
	dial := func(context.Context, string, string) (net.Conn, error) { return c.dial(ctx, via, TCP, to) }
	transport := &http.Transport{DisableKeepAlives: true, DialContext: dial}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+to.String()+"/healthz", nil)
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(response.Status)
	}
	return io.ReadAll(response.Body)
}

func (c *Client) exchange(ctx context.Context, via string, to netip.AddrPort) ([]byte, error) {
	conn, err := c.dial(ctx, via, UDP, to)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if _, err := conn.Write([]byte("?")); err != nil {
		return nil, err
	}
	body := make([]byte, 512)
	n, err := conn.Read(body)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return body[:n], err
}

// dial uses each source port once. Connection tracking would send a request from a used port
// after the earlier one, whatever the rules say by then. It also bounds the requests of a run.
func (c *Client) dial(ctx context.Context, via string, protocol Protocol, to netip.AddrPort) (net.Conn, error) {
	port := firstPort + int(c.sent.Add(1))
	if port > math.MaxUint16 {
		return nil, fmt.Errorf("%s has used all its source ports", c.Name)
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: port}, Control: func(_, _ string, socket syscall.RawConn) error {
		var bindErr error
		err := socket.Control(func(fd uintptr) { bindErr = syscall.BindToDevice(int(fd), via) })
		return errors.Join(err, bindErr)
	}}
	if protocol == UDP {
		dialer.LocalAddr = &net.UDPAddr{Port: port}
	}
	var conn net.Conn
	err := c.inside(func() (err error) {
		conn, err = dialer.DialContext(ctx, string(protocol), to.String())
		return err
	})
	return conn, err
}
