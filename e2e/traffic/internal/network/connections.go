//go:build linux

package network

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"
)

const (
	connectInterval  = 100 * time.Millisecond
	exchangeInterval = 250 * time.Millisecond
)

// Connections is a steady flow of HTTP connections that stay open for a while, as a browser's do.
type Connections struct {
	stop context.CancelFunc
	open sync.WaitGroup

	mu     sync.Mutex
	counts ConnectionCounts
}

// ConnectionCounts says how the connections of a flow ended.
type ConnectionCounts struct {
	// Completed connections got every answer. Failed ones got none, and Cut ones only some.
	Completed, Failed, Cut int
}

func (c ConnectionCounts) String() string {
	return fmt.Sprintf("of %d connections, %d were cut and %d never answered",
		c.Completed+c.Failed+c.Cut, c.Cut, c.Failed)
}

// NewConnections opens ten connections a second until Stop is called or the test ends. Each sends
// four requests a second for its lifetime.
func NewConnections(t testing.TB, client *Client, to netip.AddrPort, lifetime time.Duration) *Connections {
	opening, stop := context.WithCancel(t.Context())
	c := &Connections{stop: stop}
	requests := int(lifetime / exchangeInterval)
	c.open.Go(func() {
		every(opening, connectInterval, func() {
			c.open.Go(func() { c.count(client.converse(t.Context(), to, requests), requests) })
		})
	})
	return c
}

func (c *Connections) count(answered, requests int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch answered {
	case requests:
		c.counts.Completed++
	case 0:
		c.counts.Failed++
	default:
		c.counts.Cut++
	}
}

// Abandon opens no more connections, and does not wait for the open ones.
func (c *Connections) Abandon() { c.stop() }

// Stop opens no more connections, waits for the open ones, and returns how they all ended.
func (c *Connections) Stop() ConnectionCounts {
	c.stop()
	c.open.Wait()
	return c.counts
}

// converse sends requests over one connection until one fails, and returns how many were answered.
func (c *Client) converse(ctx context.Context, to netip.AddrPort, requests int) (answered int) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := c.dial(ctx, LANDevice, TCP, to)
	if err != nil {
		return 0
	}
	defer conn.Close()
	reader := bufio.NewReader(conn)
	for answered < requests && roundTrip(conn, reader) == nil {
		answered++
		time.Sleep(exchangeInterval)
	}
	return answered
}

func roundTrip(conn net.Conn, reader *bufio.Reader) error {
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: echo\r\n\r\n"); err != nil {
		return err
	}
	response, err := http.ReadResponse(reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
