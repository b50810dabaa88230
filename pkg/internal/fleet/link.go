package fleet

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/remote"
)

const (
	firstPause, longestPause = 250 * time.Millisecond, 12 * time.Second
	// A connection that lasted this long earns its tenant a clean slate.
	steadyAfter = 30 * time.Second
	readTimeout = 10 * time.Second
)

// link keeps a tenant connected with its latest kubeconfig. A new one is connected and synced before
// the old connection is dropped, and if it is bad, the old one stays.
type link struct {
	directory *infra.Directory
	redials   *rate.Limiter
	withLease bool
	wake      func()

	// source is the Secret as last read, and digest its kubeconfig.
	source    secretSource
	digest    [sha256.Size]byte
	badSecret desired.Finding
	// latest is the last kubeconfig that was accepted, inUse the last that synced, and tried the last dialled.
	latest, inUse, tried *rest.Config

	conn      *remote.Connection
	release   context.CancelFunc
	connected time.Time
	dial      *dial
	failure   error
	pause     time.Duration
	retryAt   time.Time
}

type secretSource struct{ name, key, version string }

// dial is one attempt to connect. Its other fields may be read once done is closed.
type dial struct {
	cancel context.CancelFunc
	done   chan struct{}
	conn   *remote.Connection
	err    error
}

// maintain never waits for the tenant. It returns when it wants to be called again, if it knows.
func (l *link) maintain(ctx context.Context, listing *infra.Listing) (next time.Time) {
	if !l.readSecret(ctx, listing) {
		next = time.Now().Add(time.Second)
	}
	l.collectDial()
	l.noticeLoss()
	if l.latest == nil || l.dial != nil || l.conn != nil && l.inUse == l.latest {
		return next
	}
	if time.Now().Before(l.retryAt) {
		return l.retryAt
	}
	l.startDial(ctx, listing)
	return next
}

// readSecret takes in a changed Secret, and reports whether it is up to date.
func (l *link) readSecret(ctx context.Context, listing *infra.Listing) bool {
	source := secretSource{listing.SecretName, listing.SecretKey, l.directory.SecretVersion(listing)}
	if source == l.source {
		return true
	}
	if source.version == "" {
		l.source, l.badSecret = source, desired.Findingf(names.KubeconfigMissing, "the Secret %s does not exist", listing.Secret())
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	data, err := l.directory.Kubeconfig(ctx, listing)
	if err != nil {
		l.badSecret = desired.Findingf(names.KubeconfigMissing, "the Secret %s cannot be read: %v", listing.Secret(), err)
		return false
	}
	l.source, l.badSecret = source, desired.Finding{}
	config, err := remote.ParseKubeconfig(data, listing.Policy.Kubeconfig)
	if err != nil {
		l.badSecret = desired.Findingf(names.KubeconfigRefused, "key %q of the Secret %s: %v", listing.SecretKey, listing.Secret(), err)
		return true
	}
	l.pause, l.retryAt = 0, time.Time{} // a changed Secret ends any back-off
	if digest := sha256.Sum256(data); digest != l.digest {
		l.digest, l.latest, l.failure, l.tried = digest, config, nil, nil
		if l.dial != nil {
			l.dial.cancel()
			l.dial = nil
		}
	}
	return true
}

func (l *link) startDial(ctx context.Context, listing *infra.Listing) {
	again := l.tried != nil
	// With no connection and a new kubeconfig that fails, the two take turns.
	if l.conn == nil && l.inUse != nil && l.tried == l.latest {
		l.tried = l.inUse
	} else {
		l.tried = l.latest
	}
	ctx, cancel := context.WithCancel(ctx)
	d, config := &dial{cancel: cancel, done: make(chan struct{})}, l.tried
	l.dial = d
	go func() {
		defer l.wake()
		defer close(d.done)
		if again {
			d.err = l.redials.Wait(ctx)
		}
		if d.err == nil {
			d.conn, d.err = remote.Connect(ctx, config, listing.ID, listing.Policy, l.withLease)
		}
	}()
}

func (l *link) collectDial() {
	d := l.dial
	if d == nil {
		return
	}
	select {
	case <-d.done:
	default:
		return
	}
	if l.dial = nil; d.err != nil {
		d.cancel()
		l.fail(d.err)
		return
	}
	if l.conn != nil {
		l.release()
	}
	l.conn, l.release, l.inUse, l.connected = d.conn, d.cancel, l.tried, time.Now()
	if l.inUse == l.latest {
		l.failure = nil
	}
	context.AfterFunc(l.conn.Context(), l.wake)
	l.conn.Leases.Subscribe(l.conn.Context(), func(_, _ *remote.Lease) { l.wake() })
}

// noticeLoss reconnects at once, and says nothing, when a connection ends that had been steady.
func (l *link) noticeLoss() {
	if l.conn == nil || l.conn.Err() == nil {
		return
	}
	err := l.conn.Err()
	l.release()
	l.conn = nil
	if time.Since(l.connected) < steadyAfter || errors.Is(err, remote.ErrLimit) {
		l.fail(err)
	} else {
		l.pause, l.retryAt, l.failure = 0, time.Time{}, nil
	}
}

func (l *link) fail(err error) {
	l.failure, l.pause = err, min(max(2*l.pause, firstPause), longestPause)
	l.retryAt = time.Now().Add(wait.Jitter(l.pause, 0.25))
}
