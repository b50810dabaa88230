package provider

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/remote"
)

const (
	firstPause, longestPause = 250 * time.Millisecond, 12 * time.Second
	// steadyAfter is how long a connection must last for its loss to start the back-off afresh.
	steadyAfter = 30 * time.Second
	readTimeout = 10 * time.Second
)

// connection is a Connection with what the Provider keeps about it.
type connection struct {
	Connection
	close context.CancelCauseFunc
	since time.Time
	// indexed counts the Provider's field indexes that it has.
	indexed  int
	indexing sync.Mutex
}

// secrets is the part of the Directory that a dialer reads.
type secrets interface {
	secretVersion(*DiscoveredTenant) string
	Kubeconfig(context.Context, *DiscoveredTenant) ([]byte, error)
}

// dialer keeps a tenant connected with its latest kubeconfig. A new one is connected and synced before
// the old connection is dropped, and if it is bad, the old one stays.
type dialer struct {
	secrets secrets
	redials *rate.Limiter
	connect func(context.Context, *rest.Config) (Connection, error)
	wake    func()
	// outdated asks for a new connection with the same kubeconfig.
	outdated atomic.Bool

	// read says which Secret was read last, and digest what its kubeconfig was.
	read      secretRead
	digest    [sha256.Size]byte
	badSecret error
	// latest is the last kubeconfig that was accepted, inUse the last that synced, and tried the last dialled.
	latest, inUse, tried *rest.Config

	conn    *connection
	attempt *attempt
	failure error
	pause   time.Duration
	retryAt time.Time
}

type secretRead struct{ name, key, version, server string }

// attempt is one try to connect. conn and err may be read once done is closed.
type attempt struct {
	cancel context.CancelCauseFunc
	done   chan struct{}
	conn   Connection
	err    error
}

func (d *dialer) status(entry *DiscoveredTenant) Status {
	status := Status{Entry: entry, KubeconfigError: d.badSecret}
	if d.conn != nil {
		status.Connection = d.conn.Connection
	}
	if d.conn == nil || d.inUse != d.latest {
		status.ConnectError = d.failure
	}
	return status
}

// maintain never waits for the tenant. It returns when it wants to be called again, if it knows.
func (d *dialer) maintain(ctx context.Context, entry *DiscoveredTenant) (next time.Time) {
	if d.outdated.Swap(false) && d.latest != nil {
		d.accept(rest.CopyConfig(d.latest))
	}
	if !d.readSecret(ctx, entry) {
		next = time.Now().Add(time.Second)
	}
	d.collectAttempt()
	d.noticeLoss()
	if d.latest == nil || d.attempt != nil || d.conn != nil && d.inUse == d.latest {
		return next
	}
	if time.Now().Before(d.retryAt) {
		return d.retryAt
	}
	d.startAttempt(ctx)
	return next
}

// readSecret takes in a changed Secret, and reports whether it is up to date.
func (d *dialer) readSecret(ctx context.Context, entry *DiscoveredTenant) bool {
	read := secretRead{entry.Secret.Name, entry.Key, d.secrets.secretVersion(entry), entry.Server}
	if read == d.read {
		return true
	}
	if read.version == "" {
		d.read, d.badSecret = read, fmt.Errorf("the Secret %s does not exist", entry.Secret)
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	data, err := d.secrets.Kubeconfig(ctx, entry)
	if err != nil {
		d.badSecret = fmt.Errorf("the Secret %s cannot be read: %w", entry.Secret, err)
		return false
	}
	d.read, d.badSecret = read, nil
	config, err := remote.ParseKubeconfig(data, policy.Kubeconfig{Server: entry.Server})
	if err != nil {
		d.badSecret = refusal{fmt.Errorf("key %q of the Secret %s: %w", entry.Key, entry.Secret, err)}
		return true
	}
	d.pause, d.retryAt = 0, time.Time{} // any change of the Secret ends the back-off
	if digest := sha256.Sum256(append(data, entry.Server...)); digest != d.digest {
		d.digest = digest
		d.accept(config)
	}
	return true
}

// accept makes config the one to connect with, at once.
func (d *dialer) accept(config *rest.Config) {
	d.latest, d.failure, d.tried, d.pause, d.retryAt = config, nil, nil, 0, time.Time{}
	if d.attempt != nil {
		d.attempt.cancel(nil)
		d.attempt = nil
	}
}

func (d *dialer) startAttempt(ctx context.Context) {
	again := d.tried != nil
	// With no connection and a new kubeconfig that fails, the two take turns.
	if d.conn == nil && d.inUse != nil && d.tried == d.latest {
		d.tried = d.inUse
	} else {
		d.tried = d.latest
	}
	ctx, cancel := context.WithCancelCause(ctx)
	a, config := &attempt{cancel: cancel, done: make(chan struct{})}, d.tried
	d.attempt = a
	go func() {
		defer d.wake()
		defer close(a.done)
		if again {
			a.err = d.redials.Wait(ctx)
		}
		if a.err == nil {
			a.conn, a.err = d.connect(ctx, config)
		}
	}()
}

func (d *dialer) collectAttempt() {
	a := d.attempt
	if a == nil {
		return
	}
	select {
	case <-a.done:
	default:
		return
	}
	if d.attempt = nil; a.err != nil {
		a.cancel(a.err)
		d.fail(a.err)
		return
	}
	if d.conn != nil {
		d.conn.close(nil)
	}
	d.conn, d.inUse = &connection{Connection: a.conn, close: a.cancel, since: time.Now()}, d.tried
	if d.inUse == d.latest {
		d.failure = nil
	}
	context.AfterFunc(a.conn.Context(), d.wake)
}

// noticeLoss reconnects at once, and reports no failure, when a steady connection merely breaks.
func (d *dialer) noticeLoss() {
	conn := d.conn
	if conn == nil || conn.Context().Err() == nil {
		return
	}
	err := context.Cause(conn.Context())
	conn.close(err)
	d.conn = nil
	if time.Since(conn.since) < steadyAfter || errors.Is(err, remote.ErrLimit) || apierrors.IsUnauthorized(err) || kube.Delay(err) > 0 {
		d.fail(err)
	} else {
		d.pause, d.retryAt, d.failure = 0, time.Time{}, nil
	}
}

func (d *dialer) fail(err error) {
	d.failure, d.pause = err, min(max(2*d.pause, firstPause), longestPause)
	d.retryAt = time.Now().Add(max(wait.Jitter(d.pause, 0.25), kube.Delay(err)))
}
