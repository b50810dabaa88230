package provider

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
)

// dialerFixture is a dialer whose server accepts every token but "bad", and takes a second to sync.
type dialerFixture struct {
	dialer
	t *testing.T

	mu      sync.Mutex
	secret  string
	version int
	down    bool
	dialled []string
}

type testConnection struct {
	cluster.Cluster
	ctx   context.Context
	lose  context.CancelCauseFunc
	token string
}

func (c *testConnection) Context() context.Context { return c.ctx }

func newDialerFixture(t *testing.T) *dialerFixture {
	f := &dialerFixture{t: t}
	f.dialer = dialer{secrets: f, retryLimiter: rate.NewLimiter(rate.Inf, 0), wake: func() {}, connect: f.serve}
	f.publish("first")
	f.wait(2 * time.Second)
	return f
}

func (f *dialerFixture) secretVersion(*DiscoveredTenant) string { return fmt.Sprint(f.version) }
func (f *dialerFixture) Kubeconfig(context.Context, *DiscoveredTenant) ([]byte, error) {
	return []byte(f.secret), nil
}

func (f *dialerFixture) publish(token string) {
	f.version++
	f.secret = kubeconfigWithToken(token)
}

func kubeconfigWithToken(token string) string {
	return `{clusters: [{name: c, cluster: {server: "https://server.invalid"}}],
users: [{name: u, user: {token: ` + token + `}}], contexts: [{name: x, context: {cluster: c, user: u}}]}`
}

func (f *dialerFixture) serve(ctx context.Context, config *rest.Config) (Connection, error) {
	f.mu.Lock()
	f.dialled = append(f.dialled, config.BearerToken)
	refused := f.down || config.BearerToken == "bad"
	f.mu.Unlock()
	if refused {
		return nil, errors.New("refused")
	}
	select {
	case <-ctx.Done():
	case <-time.After(time.Second):
	}
	conn := &testConnection{token: config.BearerToken}
	conn.ctx, conn.lose = context.WithCancelCause(ctx)
	return conn, nil
}

func (f *dialerFixture) wait(period time.Duration) {
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		f.reconcile(f.t.Context(), &DiscoveredTenant{})
		synctest.Wait()
	}
}

func (f *dialerFixture) current() *testConnection {
	conn, _ := f.status(nil).Connection.(*testConnection)
	return conn
}

func (f *dialerFixture) expect(token string, kubeconfigError, connectError bool) {
	f.t.Helper()
	status, got := f.status(nil), ""
	conn := f.current()
	if conn != nil && conn.ctx.Err() == nil {
		got = conn.token
	}
	errorsMatch := (status.KubeconfigError != nil) == kubeconfigError && (status.ConnectError != nil) == connectError
	if got != token || !errorsMatch {
		f.t.Fatalf("connected with %q, want %q; the errors are %v and %v",
			got, token, status.KubeconfigError, status.ConnectError)
	}
}

func TestANewKubeconfigSyncsBeforeTheOldIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newDialerFixture(t)
		old := f.current()
		f.publish("second")
		f.wait(900 * time.Millisecond)
		f.expect("first", false, false)
		f.wait(time.Second)
		f.expect("second", false, false)
		if old.ctx.Err() == nil {
			t.Error("the old connection is still open")
		}
	})
}

func TestABadKubeconfigLeavesTheOldInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newDialerFixture(t)
		f.publish("{")
		f.wait(time.Second)
		f.expect("first", true, false)
		if !errors.Is(f.status(nil).KubeconfigError, ErrKubeconfigRefused) {
			t.Errorf("%v is no refusal", f.status(nil).KubeconfigError)
		}
		f.publish("bad")
		f.wait(time.Minute)
		f.expect("first", false, true)

		f.current().lose(errors.New("broken"))
		f.wait(20 * time.Second)
		f.expect("first", false, true)
	})
}

func TestFailuresBackOffUntilTheSecretChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newDialerFixture(t)
		f.down = true
		f.current().lose(errors.New("broken"))
		f.wait(2 * time.Minute)
		f.expect("", false, true)
		if len(f.dialled) < 10 || len(f.dialled) > 17 {
			t.Errorf("%d tries in two minutes", len(f.dialled))
		}
		f.down = false
		f.publish("first")
		f.wait(1200 * time.Millisecond)
		f.expect("first", false, false)
	})
}

func TestOnlyARealChangeReconnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newDialerFixture(t)
		f.publish("first")
		f.wait(time.Minute)
		f.reconnectRequested.Store(true)
		f.wait(500 * time.Millisecond)
		f.expect("first", false, false)
		f.wait(time.Minute)
		if !slices.Equal(f.dialled, []string{"first", "first"}) {
			t.Errorf("dialled %q, want once at the start and once for Reconnect", f.dialled)
		}
	})
}

func TestRetryAfterHoldsBackTheNextConnectionForAtMostAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newDialerFixture(t)
		f.wait(stableAfter)
		f.current().lose(apierrors.NewTooManyRequests("busy", 3600))
		f.wait(59 * time.Second)
		f.expect("", false, true)
		f.wait(3 * time.Second)
		f.expect("first", false, false)
	})
}
