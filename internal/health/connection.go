package health

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/kvfleet/kvfleet/internal/model"
)

// maxAnswerBytes is the most that is read of one answer. kube-proxy's has about 300 bytes.
const maxAnswerBytes = 4096

// dialer has the kernel probe an idle connection each second, and give up three seconds after the guest's last
// packet. That costs kvfleet no CPU and the host one conntrack entry, where a new connection each second would
// fill its table.
var dialer = net.Dialer{
	Timeout:         attemptTimeout,
	KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 2},
}

// connection is the way to one port of a guest. It is kept open between requests if the guest allows that.
//
// It does without http.Client, which hides why an idle connection ended and keeps two goroutines and two buffers
// for each.
type connection struct {
	target netip.AddrPort
	// proxied says that an open connection does not show that the guest is alive.
	proxied bool
	conn    net.Conn
}

func (c *connection) isOpen() bool { return c.conn != nil }

func (c *connection) close() {
	if c.conn != nil {
		_ = c.conn.Close() // nothing that was written matters
		c.conn = nil
	}
}

// ask makes one attempt. It returns Pending if kvfleet itself lacked the means for it.
func (c *connection) ask() model.Answer {
	reused := c.isOpen()
	if !reused {
		conn, err := dialer.Dial("tcp", c.target.String())
		if err != nil {
			return answerToDial(err)
		}
		c.conn = conn
	}
	status, err := c.get()
	timedOut := errors.Is(err, os.ErrDeadlineExceeded)
	switch {
	case err != nil && reused && !timedOut: // the guest may have closed the connection in the meantime
		return c.ask()
	case timedOut && (reused || c.proxied):
		return model.NoAnswer
	case status == http.StatusOK:
		return model.OK
	case status == http.StatusServiceUnavailable:
		return model.Unavailable
	default:
		return model.Connected
	}
}

func answerToDial(err error) model.Answer {
	for _, local := range []error{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.EADDRNOTAVAIL} {
		if errors.Is(err, local) {
			return model.Pending
		}
	}
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) {
		return model.Refused
	}
	return model.NoAnswer
}

// get requests /healthz and returns the status code. It closes the connection unless it can be used again.
func (c *connection) get() (status int, err error) {
	reusable := false
	defer func() {
		if !reusable {
			c.close()
		}
	}()
	if err := c.conn.SetDeadline(time.Now().Add(attemptTimeout)); err != nil {
		return 0, err
	}
	const request = "GET /healthz HTTP/1.1\r\nHost: %s\r\nUser-Agent: kvfleet\r\n\r\n"
	if _, err := fmt.Fprintf(c.conn, request, c.target); err != nil {
		return 0, err
	}
	reader := bufio.NewReaderSize(io.LimitReader(c.conn, maxAnswerBytes), 512)
	response, err := http.ReadResponse(reader, nil)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	reusable = err == nil && !response.Close && reader.Buffered() == 0
	return response.StatusCode, nil
}

// readIdle reads from a connection on which no request is under way, and reports whether the guest has stopped
// answering the kernel's probes. The connection stays open only if there is nothing to read.
func (c *connection) readIdle() (timedOut bool) {
	err := c.conn.SetReadDeadline(time.Now().Add(attemptTimeout))
	if err == nil {
		_, err = c.conn.Read(make([]byte, 1))
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	c.close()
	// After an ICMP error, the kernel reports that error in place of the time-out.
	unreachable := errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH)
	return unreachable || errors.Is(err, syscall.ETIMEDOUT)
}
