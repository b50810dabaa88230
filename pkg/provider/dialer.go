package provider

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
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
	// stableAfter is how long a connection must have lasted for its loss to reset the backoff.
	stableAfter = 30 * time.Second
	// A Secret is read within secretTimeout. If that fails, it is read again after secretRetryPeriod.
	secretTimeout, secretRetryPeriod = 10 * time.Second, time.Second
)

// connectBackoff spaces the attempts to connect to a tenant. Its cap is low enough that a tenant that
// comes back is served again within about 30 s.
var connectBackoff = wait.Backoff{
	Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.25, Cap: 12 * time.Second, Steps: math.MaxInt,
}

// connection is a Connection with what the Provider keeps about it.
type connection struct {
	Connection
	close       context.CancelCauseFunc
	connectedAt time.Time
	// indexCount is how many of the Provider's field indexes have been added to it. indexMu guards it.
	indexCount int
	indexMu    sync.Mutex
}

// secretReader is the part of the Directory that a dialer uses.
type secretReader interface {
	secretVersion(*DiscoveredTenant) string
	Kubeconfig(context.Context, *DiscoveredTenant) ([]byte, error)
}

// dialer keeps a tenant connected with its latest kubeconfig. A new kubeconfig is connected and synced
// before the old connection is dropped, and if it is bad, the old connection stays.
type dialer struct {
	secrets      secretReader
	retryLimiter *rate.Limiter
	connect      func(context.Context, *rest.Config) (Connection, error)
	// wake has reconcile called again.
	wake func()
	// reconnectRequested asks for a new connection with the same kubeconfig.
	reconnectRequested atomic.Bool

	// lastRead identifies the Secret that was read last, and secretErr is why it could not be used.
	lastRead  secretRevision
	secretErr error
	// latest is the last kubeconfig that was accepted, and latestHash is its hash.
	latest     *rest.Config
	latestHash [sha256.Size]byte
	// lastSynced is the last kubeconfig whose connection synced, and lastTried the last that was dialled.
	lastSynced, lastTried *rest.Config

	// conn is nil while the tenant is not connected, and attempt is nil unless one is under way.
	conn       *connection
	attempt    *attempt
	connectErr error
	backoff    wait.Backoff
	retryAt    time.Time
}

// secretRevision changes whenever the tenant's kubeconfig may have.
type secretRevision struct{ name, key, resourceVersion, server string }

// attempt is one try to connect. conn and err may be read once done is closed.
type attempt struct {
	cancel context.CancelCauseFunc
	done   chan struct{}
	conn   Connection
	err    error
}

func (d *dialer) status(discovered *DiscoveredTenant) Status {
	status := Status{Entry: discovered, KubeconfigError: d.secretErr}
	if d.conn != nil {
		status.Connection = d.conn.Connection
	}
	if !d.connectedWithLatest() {
		status.ConnectError = d.connectErr
	}
	return status
}

func (d *dialer) connectedWithLatest() bool { return d.conn != nil && d.lastSynced == d.latest }

// reconcile starts an attempt to connect if one is due. It never waits for the tenant. It returns when
// it must be called again, or the zero time if that is only after a wake.
func (d *dialer) reconcile(ctx context.Context, discovered *DiscoveredTenant) (next time.Time) {
	if d.reconnectRequested.Swap(false) && d.latest != nil {
		d.setLatest(rest.CopyConfig(d.latest))
	}
	if !d.readSecret(ctx, discovered) {
		next = time.Now().Add(secretRetryPeriod)
	}
	d.finishAttempt()
	d.dropLostConnection()
	if d.latest == nil || d.attempt != nil || d.connectedWithLatest() {
		return next
	}
	if time.Now().Before(d.retryAt) {
		return earliest(next, d.retryAt)
	}
	d.startAttempt(ctx)
	return next
}

// readSecret reads the tenant's Secret if it has changed. It returns false if the read must be retried.
func (d *dialer) readSecret(ctx context.Context, t *DiscoveredTenant) bool {
	revision := secretRevision{t.Secret.Name, t.Key, d.secrets.secretVersion(t), t.Server}
	if revision == d.lastRead {
		return true
	}
	if revision.resourceVersion == "" {
		d.lastRead, d.secretErr = revision, fmt.Errorf("the Secret %s does not exist", t.Secret)
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, secretTimeout)
	defer cancel()
	data, err := d.secrets.Kubeconfig(ctx, t)
	if err != nil {
		d.secretErr = fmt.Errorf("the Secret %s cannot be read: %w", t.Secret, err)
		return false
	}
	d.lastRead, d.secretErr = revision, nil
	config, err := remote.ParseKubeconfig(data, policy.Kubeconfig{Server: t.Server})
	if err != nil {
		d.secretErr = refusedKubeconfigError{fmt.Errorf("key %q of the Secret %s: %w", t.Key, t.Secret, err)}
		return true
	}
	d.resetBackoff() // even if only the metadata has changed, so that an operator can ask for a retry
	hash := sha256.Sum256(append(data, t.Server...))
	if hash != d.latestHash {
		d.latestHash = hash
		d.setLatest(config)
	}
	return true
}

// setLatest makes config the one to connect with, at once. It cancels an attempt with an earlier one.
func (d *dialer) setLatest(config *rest.Config) {
	d.latest, d.lastTried, d.connectErr = config, nil, nil
	d.resetBackoff()
	if d.attempt != nil {
		d.attempt.cancel(nil)
		d.attempt = nil
	}
}

func (d *dialer) startAttempt(ctx context.Context) {
	isRetry := d.lastTried != nil
	config := d.latest
	// If the tenant is not connected and its new kubeconfig has just failed, try the one that last worked.
	if d.conn == nil && d.lastSynced != nil && d.lastTried == d.latest {
		config = d.lastSynced
	}
	ctx, cancel := context.WithCancelCause(ctx)
	started := &attempt{cancel: cancel, done: make(chan struct{})}
	d.attempt, d.lastTried = started, config
	go func() {
		defer d.wake()
		defer close(started.done)
		if isRetry {
			started.err = d.retryLimiter.Wait(ctx)
		}
		if started.err == nil {
			started.conn, started.err = d.connect(ctx, config)
		}
	}()
}

// finishAttempt takes over the result of the attempt, if it has one.
func (d *dialer) finishAttempt() {
	finished := d.attempt
	if finished == nil {
		return
	}
	select {
	case <-finished.done:
	default:
		return
	}
	d.attempt = nil
	if finished.err != nil {
		finished.cancel(finished.err)
		d.backOff(finished.err)
		return
	}
	if d.conn != nil {
		d.conn.close(nil)
	}
	d.conn = &connection{Connection: finished.conn, close: finished.cancel, connectedAt: time.Now()}
	d.lastSynced = d.lastTried
	if d.connectedWithLatest() {
		d.connectErr = nil
	}
	context.AfterFunc(finished.conn.Context(), d.wake)
}

// dropLostConnection forgets a connection that has ended. If a stable connection merely broke, as when
// its server restarts, the tenant is dialled again at once and no error is reported.
func (d *dialer) dropLostConnection() {
	lost := d.conn
	if lost == nil || lost.Context().Err() == nil {
		return
	}
	err := context.Cause(lost.Context())
	lost.close(err)
	d.conn = nil
	wasStable := time.Since(lost.connectedAt) >= stableAfter
	wouldFailAgain := errors.Is(err, remote.ErrLimit) || apierrors.IsUnauthorized(err) || kube.Delay(err) > 0
	if wasStable && !wouldFailAgain {
		d.connectErr = nil
		d.resetBackoff()
		return
	}
	d.backOff(err)
}

func (d *dialer) backOff(err error) {
	d.connectErr = err
	d.retryAt = time.Now().Add(max(d.backoff.Step(), kube.Delay(err)))
}

func (d *dialer) resetBackoff() { d.backoff, d.retryAt = connectBackoff, time.Time{} }
