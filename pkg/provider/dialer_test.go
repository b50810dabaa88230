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

// bench is a dialer whose server accepts every token but "bad", and takes a second to sync.
type bench struct {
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

func newBench(t *testing.T) *bench {
	b := &bench{t: t}
	b.dialer = dialer{secrets: b, redials: rate.NewLimiter(rate.Inf, 0), wake: func() {}, connect: b.serve}
	b.publish("first")
	b.wait(2 * time.Second)
	return b
}

func (b *bench) secretVersion(*DiscoveredTenant) string                        { return fmt.Sprint(b.version) }
func (b *bench) Kubeconfig(context.Context, *DiscoveredTenant) ([]byte, error) { return []byte(b.secret), nil }

func (b *bench) publish(token string) {
	b.version++
	b.secret = `{clusters: [{name: c, cluster: {server: "https://server.invalid"}}], users: [{name: u, user: {token: ` + token + `}}],
contexts: [{name: x, context: {cluster: c, user: u}}]}`
}

func (b *bench) serve(ctx context.Context, config *rest.Config) (Connection, error) {
	b.mu.Lock()
	b.dialled = append(b.dialled, config.BearerToken)
	refused := b.down || config.BearerToken == "bad"
	b.mu.Unlock()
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

func (b *bench) wait(period time.Duration) {
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		b.maintain(b.t.Context(), &DiscoveredTenant{})
		synctest.Wait()
	}
}

func (b *bench) current() *testConnection {
	conn, _ := b.status(nil).Connection.(*testConnection)
	return conn
}

func (b *bench) expect(token string, kubeconfigError, connectError bool) {
	b.t.Helper()
	status, got := b.status(nil), ""
	if conn := b.current(); conn != nil && conn.ctx.Err() == nil {
		got = conn.token
	}
	if got != token || (status.KubeconfigError != nil) != kubeconfigError || (status.ConnectError != nil) != connectError {
		b.t.Fatalf("connected with %q, want %q; the errors are %v and %v", got, token, status.KubeconfigError, status.ConnectError)
	}
}

func TestANewKubeconfigSyncsBeforeTheOldIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t)
		old := b.current()
		b.publish("second")
		b.wait(900 * time.Millisecond)
		b.expect("first", false, false)
		b.wait(time.Second)
		if b.expect("second", false, false); old.ctx.Err() == nil {
			t.Error("the old connection is still open")
		}
	})
}

func TestABadKubeconfigLeavesTheOldInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t)
		b.publish("{")
		b.wait(time.Second)
		if b.expect("first", true, false); !errors.Is(b.status(nil).KubeconfigError, ErrKubeconfigRefused) {
			t.Errorf("%v is no refusal", b.status(nil).KubeconfigError)
		}
		b.publish("bad")
		b.wait(time.Minute)
		b.expect("first", false, true)

		b.current().lose(errors.New("broken"))
		b.wait(20 * time.Second)
		b.expect("first", false, true)
	})
}

func TestFailuresBackOffUntilTheSecretChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t)
		b.down = true
		b.current().lose(errors.New("broken"))
		b.wait(2 * time.Minute)
		if b.expect("", false, true); len(b.dialled) < 10 || len(b.dialled) > 17 {
			t.Errorf("%d tries in two minutes", len(b.dialled))
		}
		b.down = false
		b.publish("first")
		b.wait(1200 * time.Millisecond)
		b.expect("first", false, false)
	})
}

func TestOnlyARealChangeReconnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t)
		b.publish("first")
		b.wait(time.Minute)
		b.outdated.Store(true)
		b.wait(500 * time.Millisecond)
		b.expect("first", false, false)
		if b.wait(time.Minute); !slices.Equal(b.dialled, []string{"first", "first"}) {
			t.Errorf("dialled %q, want once at the start and once for Reconnect", b.dialled)
		}
	})
}

func TestRetryAfterHoldsBackTheNextConnectionForAtMostAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t)
		b.wait(steadyAfter)
		b.current().lose(apierrors.NewTooManyRequests("busy", 3600))
		b.wait(59 * time.Second)
		b.expect("", false, true)
		b.wait(3 * time.Second)
		b.expect("first", false, false)
	})
}
