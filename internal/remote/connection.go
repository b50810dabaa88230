// Package remote connects to one tenant's API server, which is not trusted: whatever it answers or
// withholds, a connection takes bounded memory and time, and then is either current or closed.
package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/kvfleet/kvfleet/internal/cache/watchdog"
	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	// syncTimeout bounds all of the lists together.
	syncTimeout = 2 * time.Minute
	// A tenant is read no faster than this, so that a flood takes a small share of one core. Each
	// object and each request counts as some bytes more.
	bytesPerSecond, byteBurst = 8 << 20, 16 << 20
	objectCost, requestCost   = 2 << 10, 128 << 10
)

var (
	// ErrLeaseUnreadable says that the tenant answers, but not about its cloud controller's Lease.
	ErrLeaseUnreadable = errors.New("cannot tell whether another cloud controller runs")
	// ErrRestored says that the tenant's resource versions went back, so that it must be read again.
	ErrRestored     = errors.New("the server's resource versions went back, as after a restore from a backup")
	errClosed       = errors.New("closed")
	errUnauthorized = apierrors.NewUnauthorized("401 Unauthorized: the server does not accept the kubeconfig's credential")
)

const userAgent = "kvfleet"

// Connection is a synced cache of one tenant and a client of it. It is the cluster.Cluster that
// multicluster-runtime engages. Its GetClient reads live; what is cached is read through Cache.
type Connection struct {
	cluster.Cluster
	Cache
	Tenant   tenant.ID
	Settings Settings

	server    string
	transport http.RoundTripper
	// header has the credential. All reads share it, and it is never changed.
	header http.Header
	pacer  *rate.Limiter
	held   atomic.Int64
	// answered is set once the server has answered a read.
	answered atomic.Bool
	// followed are the streams behind Cache.
	followed []syncer
	ctx      context.Context
	close    context.CancelCauseFunc
}

// Connect returns once the tenant is synced. The connection lasts until ctx ends, it fails, or it is
// closed. withLease adds the Lease of the tenant's own cloud controller manager to the cache.
func Connect(ctx context.Context, config *rest.Config, id tenant.ID, rules *policy.Policy, withLease bool) (*Connection, error) {
	settings := SettingsOf(rules)
	through, closeTransport, err := newTransport(config, settings.allowedCIDRs)
	if err != nil {
		return nil, err
	}
	c := &Connection{Tenant: id, Settings: settings, server: strings.TrimSuffix(config.Host, "/"), transport: through}
	c.header = http.Header{"Accept": {runtime.ContentTypeProtobuf}, "User-Agent": {userAgent}}
	if config.BearerToken != "" {
		c.header.Set("Authorization", "Bearer "+config.BearerToken)
	}
	if err := c.open(ctx, closeTransport, withLease); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Connection) open(ctx context.Context, closeTransport func(), withLease bool) (err error) {
	c.Cache, c.pacer = NewCache(), rate.NewLimiter(bytesPerSecond, byteBurst)
	c.ctx, c.close = context.WithCancelCause(ctx)
	context.AfterFunc(c.ctx, closeTransport)

	deadline := time.AfterFunc(syncTimeout, func() { c.close(fmt.Errorf("not synced within %v: %w", syncTimeout, errStalled)) })
	defer deadline.Stop()
	if err = metrics.Contain(func() error { return c.sync(withLease) }); err == nil {
		c.Cluster, err = sharedCluster()
	}
	if err != nil {
		c.close(err)
	}
	return c.Err()
}

// sync goes through the resources one by one, so that they share the first request's connection.
func (c *Connection) sync(withLease bool) error {
	for _, s := range []syncer{
		&stream[corev1.Service, *corev1.Service, model.Service]{
			conn: c, kind: "Service", plural: "Services", path: "/api/v1/services",
			store: c.Services, limit: c.Settings.services, read: model.NewService, weigh: weighService,
		},
		&stream[corev1.Node, *corev1.Node, model.Node]{
			conn: c, kind: "Node", plural: "Nodes", path: "/api/v1/nodes",
			store: c.Nodes, limit: c.Settings.nodes, weigh: weighNode,
			read: func(node *corev1.Node) *model.Node { return model.NewNode(node, c.Settings.nodeLabels) },
		},
		&stream[discoveryv1.EndpointSlice, *discoveryv1.EndpointSlice, model.Pods]{
			conn: c, kind: "EndpointSlice", plural: "EndpointSlices", path: "/apis/discovery.k8s.io/v1/endpointslices",
			store: c.Pods, limit: c.Settings.endpointSlices, read: model.NewPods, weigh: weighPods,
		},
	} {
		if err := c.start(s, nil); err != nil {
			return err
		}
	}
	if !withLease {
		return nil
	}
	return c.start(&stream[coordinationv1.Lease, *coordinationv1.Lease, Lease]{
		conn: c, kind: "Lease", plural: "Leases", fields: "metadata.name=" + names.KCCMLease.Name,
		path:  "/apis/coordination.k8s.io/v1/namespaces/" + names.KCCMLease.Namespace + "/leases",
		store: c.Leases, limit: 1, read: c.readLease, weigh: func(*Lease) int { return 0 },
	}, ErrLeaseUnreadable)
}

type syncer interface {
	sync(context.Context) (follow func() error, err error)
	// silent returns the resource's name if its watch is silent.
	silent() string
	lastVersion() string
}

// start syncs a stream and follows it from then on. A failure to sync is wrapped in as, unless nil.
func (c *Connection) start(s syncer, as error) error {
	follow, err := s.sync(c.ctx)
	switch {
	case err == nil:
		c.followed = append(c.followed, s)
		go func() { c.close(metrics.Contain(follow)) }()
		return nil
	case as != nil:
		return fmt.Errorf("%w: %w", as, err)
	default:
		return err
	}
}

// Context ends when the connection does.
func (c *Connection) Context() context.Context { return c.ctx }

// Err says why the connection ended, or is nil.
func (c *Connection) Err() error { return context.Cause(c.ctx) }

// Silent returns the resources whose watch went silent and has no sound replacement yet. They are
// listed again every half minute meanwhile.
func (c *Connection) Silent() (resources []string) {
	for _, s := range c.followed {
		if resource := s.silent(); resource != "" {
			resources = append(resources, resource)
		}
	}
	return resources
}

// Version returns the latest resource version that the connection has seen, also after it has ended.
// If a later connection starts at an older one, the server was restored.
func (c *Connection) Version() (latest string) {
	for _, s := range c.followed {
		if version := s.lastVersion(); latest == "" || watchdog.WentBack(version, latest) {
			latest = version
		}
	}
	return latest
}

// send ends the connection at any 401. A server checks the credential only when a request begins, so
// the open watches would hide that it has expired.
func (c *Connection) send(request *http.Request) (*http.Response, error) {
	if err := c.Err(); err != nil {
		return nil, err // or the transport would dial again, and nothing would close that
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusUnauthorized {
		return response, err
	}
	_ = response.Body.Close()
	c.close(errUnauthorized)
	return nil, errUnauthorized
}

// Close ends the watches and frees everything.
func (c *Connection) Close() { c.close(errClosed) }

// Refuse ends the connection of a tenant that has passed a limit which only the caller can see.
func (c *Connection) Refuse(what string) { c.close(fmt.Errorf("%w: %s", ErrLimit, what)) }

// charge books a change in the memory that the cache holds.
func (c *Connection) charge(bytes int) error {
	if c.held.Add(int64(bytes)) > c.Settings.cacheBytes {
		return fmt.Errorf("%w: its objects need more than limits.cacheBytes (%d)", ErrLimit, c.Settings.cacheBytes)
	}
	return nil
}
