package remote

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// link is the part of a Connection that sends requests. Timers and the contexts of requests must refer to it and
// not to the Connection: the runtime may keep a stopped timer until it would have fired, and a tenant that keeps
// connecting again would then hold many caches.
type link struct {
	server    string
	transport http.RoundTripper
	// header has the credential. All lists and watches share it, so it is never modified.
	header      http.Header
	readLimiter *rate.Limiter
	// answered is set once a list or watch request has succeeded.
	answered atomic.Bool
	memory   *memoryAccount

	ctx   context.Context
	close context.CancelCauseFunc
}

// Context ends when the connection does.
func (l *link) Context() context.Context { return l.ctx }

// Err returns why the connection ended, or nil.
func (l *link) Err() error { return context.Cause(l.ctx) }

// send closes the connection at any 401. A server checks the credential only when a request begins, so
// the open watches would hide that it has expired.
func (l *link) send(request *http.Request) (*http.Response, error) {
	if err := l.Err(); err != nil {
		return nil, err // the transport would dial again, and nothing would close the new socket
	}
	response, err := l.transport.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusUnauthorized {
		return response, err
	}
	_ = response.Body.Close()
	l.close(errUnauthorized)
	return nil, errUnauthorized
}

func (l *link) closeAfter(timeout time.Duration, cause error) *time.Timer {
	return time.AfterFunc(timeout, func() { l.close(cause) })
}
