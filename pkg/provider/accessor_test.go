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

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// accessorFixture runs a Provider with the one tenant "a/shop". It is also the Provider's manager, its
// Connector, and the client that reads the kubeconfig.
type accessorFixture struct {
	client.WithWatch
	t        *testing.T
	server   apitest.Server
	provider *Provider
	secret   *corev1.Secret

	mu      sync.Mutex
	control Control
	// admit and engage, if set, decide in place of the defaults, which accept everything.
	admit  func(Status) (bool, time.Time)
	engage func(context.Context) error
	// invalid is what Options.Locate says of the tenant.
	invalid     string
	lastStatus  Status
	connections []*testConnection
	engagements []context.Context
}

func withAccessor(t *testing.T, test func(*accessorFixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &accessorFixture{t: t, secret: &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "shop"}}}
		f.WithWatch = f.server.Client()
		fromSecret := func(secret metav1.Object) *DiscoveredTenant {
			return &DiscoveredTenant{
				ID:       tenant.ID{Namespace: secret.GetNamespace(), Name: secret.GetName()},
				Location: Location{Secret: client.ObjectKeyFromObject(f.secret), Key: "value"},
			}
		}
		f.provider = New(Source{FromSecret: fromSecret}, Options{
			Client: f,
			Locate: func(_ tenant.ID, at *Location) { f.locked(func() { at.Invalid = f.invalid }) },
			NewConnector: func(_ context.Context, _ *DiscoveredTenant, control Control) Connector {
				f.locked(func() { f.control = control })
				return f
			},
		})
		f.provider.Directory()
		f.server.Put(f.secret)
		test(f)
	})
}

func (f *accessorFixture) start() {
	go func() { _ = f.provider.Start(f.t.Context(), f) }()
	synctest.Wait()
}

func (f *accessorFixture) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *accessorFixture) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	into.(*corev1.Secret).Data = map[string][]byte{"value": []byte(kubeconfigWithToken("token"))}
	return nil
}

func (f *accessorFixture) Connect(ctx context.Context, _ *rest.Config) (Connection, error) {
	conn := &testConnection{}
	conn.ctx, conn.lose = context.WithCancelCause(ctx)
	f.locked(func() { f.connections = append(f.connections, conn) })
	return conn, nil
}

func (f *accessorFixture) Admit(status Status) (bool, time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastStatus = status
	if f.admit != nil {
		return f.admit(status)
	}
	return true, time.Time{}
}

func (f *accessorFixture) Engage(ctx context.Context, _ multicluster.ClusterName, _ cluster.Cluster) error {
	var engage func(context.Context) error
	f.locked(func() { f.engagements, engage, f.engage = append(f.engagements, ctx), f.engage, nil })
	if engage != nil {
		return engage(ctx)
	}
	return nil
}

// expect checks which of the connections and engagements so far are still open, and that Get agrees.
func (f *accessorFixture) expect(after time.Duration, wantConnections, wantEngagements []bool) {
	f.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	var connections, engagements []bool
	f.locked(func() {
		for _, conn := range f.connections {
			connections = append(connections, conn.ctx.Err() == nil)
		}
		for _, ctx := range f.engagements {
			engagements = append(engagements, ctx.Err() == nil)
		}
	})
	if !slices.Equal(connections, wantConnections) || !slices.Equal(engagements, wantEngagements) {
		f.t.Fatalf("open connections: %v, want %v; open engagements: %v, want %v",
			connections, wantConnections, engagements, wantEngagements)
	}
	_, err := f.provider.Get(f.t.Context(), "a/shop")
	if errors.Is(err, multicluster.ErrClusterNotFound) == slices.Contains(wantEngagements, true) {
		f.t.Fatalf("Get returns the error %v, with the engagements %v", err, engagements)
	}
}

const open, ended = true, false

func TestATenantIsEngagedUntilItsObjectIsDeleted(t *testing.T) {
	withAccessor(t, func(f *accessorFixture) {
		f.start()
		f.expect(time.Hour, []bool{open}, []bool{open})
		f.server.Delete(f.secret)
		f.expect(0, []bool{ended}, []bool{ended})
	})
}

func TestATenantThatIsNotAdmittedStaysConnectedAndIsCheckedAgain(t *testing.T) {
	withAccessor(t, func(f *accessorFixture) {
		notBefore := time.Now().Add(time.Minute)
		f.admit = func(Status) (bool, time.Time) {
			if time.Now().Before(notBefore) {
				return false, notBefore
			}
			return true, time.Time{}
		}
		f.start()
		f.expect(59*time.Second, []bool{open}, nil)
		f.expect(time.Second, []bool{open}, []bool{open})

		f.locked(func() { notBefore = time.Now().Add(time.Hour) })
		f.control.Wake()
		f.expect(0, []bool{open}, []bool{ended})
	})
}

func TestALostOrReplacedConnectionIsEngagedAgain(t *testing.T) {
	withAccessor(t, func(f *accessorFixture) {
		f.start()
		f.control.Reconnect()
		f.expect(stableAfter, []bool{ended, open}, []bool{ended, open})
		f.connections[1].lose(errors.New("broken"))
		f.expect(0, []bool{ended, ended, open}, []bool{ended, ended, open})
	})
}

func TestAnEngagementThatFailsOrHangsIsTriedAgainOnANewConnection(t *testing.T) {
	for name, engage := range map[string]func(context.Context) error{
		"fails": func(context.Context) error { return errors.New("failure") },
		"hangs": func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			withAccessor(t, func(f *accessorFixture) {
				f.engage = engage
				f.start()
				f.expect(engageTimeout+time.Second, []bool{ended, open}, []bool{ended, open})
			})
		})
	}
}

func TestAnInvalidTenantIsNeitherConnectedNorEngaged(t *testing.T) {
	withAccessor(t, func(f *accessorFixture) {
		setInvalid := func(why string) {
			f.locked(func() { f.invalid = why })
			f.provider.Directory().Relocate()
		}
		setInvalid("a reason")
		f.start()
		f.expect(time.Minute, nil, nil)
		setInvalid("")
		f.expect(0, []bool{open}, []bool{open})
		setInvalid("a reason")
		f.expect(0, []bool{open}, []bool{ended})
	})
}

func TestAPanicIsReportedAndTheTenantIsTriedAgain(t *testing.T) {
	withAccessor(t, func(f *accessorFixture) {
		recoverAt := time.Now().Add(time.Second)
		f.admit = func(Status) (bool, time.Time) {
			if time.Now().Before(recoverAt) {
				panic("a fault in the Connector")
			}
			return true, time.Time{}
		}
		f.start()
		f.expect(0, []bool{open}, nil)
		f.locked(func() {
			if !errors.Is(f.lastStatus.KubeconfigError, ErrKubeconfigRefused) {
				t.Errorf("the Connector was last told %+v", f.lastStatus)
			}
		})
		f.expect(retryAfterPanic, []bool{open}, []bool{open})
	})
}

func TestTheDefaultConnectorDisengagesAPausedTenant(t *testing.T) {
	for _, paused := range []bool{false, true} {
		t.Run(fmt.Sprint("paused=", paused), func(t *testing.T) {
			engage, _ := (&ordinaryConnector{}).Admit(Status{Entry: &DiscoveredTenant{Paused: paused}})
			if engage == paused {
				t.Errorf("engage is %v", engage)
			}
		})
	}
}
