// Package remote connects to one tenant's API server, which is not trusted. Whatever the server sends or
// withholds, a connection takes bounded memory and time. Its cache is either current, or the connection
// is closed: unlike an informer, it never serves stale objects while it retries.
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

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/cache/watchdog"
	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	// syncTimeout bounds the first lists of a connection together, and each later list.
	syncTimeout = 2 * time.Minute
	// A tenant is read no faster than this, so that a flood takes only a small share of one core.
	bytesPerSecond, byteBurst = 8 << 20, 16 << 20
	// Each object and each request counts as this many bytes more, for the work that it causes.
	objectCost, requestCost = 2 << 10, 128 << 10

	userAgent = "kvfleet"
)

var (
	// ErrLimit says that a tenant has exceeded one of its limits.
	ErrLimit = errors.New("over a limit")
	// ErrLeaseUnreadable says that the tenant answers, but its cloud controller's Lease cannot be read.
	ErrLeaseUnreadable = errors.New("cannot tell whether another cloud controller runs")
	// ErrRestored says that the tenant's resource versions went back, so that it must be read again.
	ErrRestored = reflector.ErrRestored

	errNotSynced    = fmt.Errorf("not synced within %v: %w", syncTimeout, errStalled)
	errClosed       = errors.New("closed")
	errUnauthorized = apierrors.NewUnauthorized(
		"401 Unauthorized: the server does not accept the kubeconfig's credential")
)

// The resources that a connection watches.
var (
	serviceResource = &resource{
		kind:      "Service",
		path:      "/api/v1/services",
		newObject: func() apiObject { return &corev1.Service{} },
	}
	nodeResource = &resource{
		kind:      "Node",
		path:      "/api/v1/nodes",
		newObject: func() apiObject { return &corev1.Node{} },
	}
	endpointSliceResource = &resource{
		kind:      "EndpointSlice",
		path:      "/apis/discovery.k8s.io/v1/endpointslices",
		newObject: func() apiObject { return &discoveryv1.EndpointSlice{} },
	}
	leaseResource = &resource{
		kind:          "Lease",
		path:          "/apis/coordination.k8s.io/v1/namespaces/" + names.KCCMLease.Namespace + "/leases",
		fieldSelector: "metadata.name=" + names.KCCMLease.Name,
		newObject:     func() apiObject { return &coordinationv1.Lease{} },
	}
)

// Connection is a synced cache of one tenant, and a client for that tenant. It is the cluster.Cluster that
// multicluster-runtime engages. GetClient reads from the server, and Cache has what is cached.
type Connection struct {
	cluster.Cluster
	Cache
	*link
	Tenant   tenant.ID
	Settings Settings

	// cachedBytes estimates the memory that Cache takes.
	cachedBytes atomic.Int64
	// reflectors fill Cache, and serviceReflector is one of them.
	reflectors       []*reflector.Reflector
	serviceReflector *reflector.Reflector
	// trimRules say which annotations of Services are cached. It is nil if all are.
	trimRules atomic.Pointer[policy.Services]
}

// Options say what a connection caches.
type Options struct {
	// WatchLease adds the Lease of the tenant's own cloud controller manager.
	WatchLease bool
	// TrimAnnotations drops the annotations of Services that the policy has no use for. The caller must
	// then pass each later policy to SetPolicy.
	TrimAnnotations bool
}

// Connect returns once the tenant is synced. The connection lasts until ctx ends, it fails, or it is closed.
func Connect(
	ctx context.Context, config *rest.Config, id tenant.ID, rules *policy.Policy, options Options,
) (*Connection, error) {
	settings := SettingsOf(rules)
	transport, closeTransport, err := newTransport(config, settings.allowedCIDRs)
	if err != nil {
		return nil, err
	}
	c := &Connection{Tenant: id, Settings: settings, link: &link{
		server:    strings.TrimSuffix(config.Host, "/"),
		transport: transport,
		header:    http.Header{"Accept": {runtime.ContentTypeProtobuf}, "User-Agent": {userAgent}},
	}}
	if config.BearerToken != "" {
		c.header.Set("Authorization", "Bearer "+config.BearerToken)
	}
	if options.TrimAnnotations {
		c.trimRules.Store(&rules.Services)
	}
	if err := c.open(ctx, processBudget, closeTransport, options.WatchLease); err != nil {
		return nil, err
	}
	return c, nil
}

// WithoutServer returns a Connection that has only a cache, for tests of the controllers. It must send no request.
func WithoutServer(ctx context.Context, standIn cluster.Cluster, cache Cache) *Connection {
	c := &Connection{Cluster: standIn, Cache: cache, link: &link{}}
	c.ctx, c.close = context.WithCancelCause(ctx)
	return c
}

func (c *Connection) open(ctx context.Context, budget *memoryBudget, closeTransport func(), watchLease bool) error {
	c.Cache, c.readLimiter = NewCache(), rate.NewLimiter(bytesPerSecond, byteBurst)
	c.ctx, c.close = context.WithCancelCause(ctx)
	c.memory = budget.open(c.Tenant, c.close)
	context.AfterFunc(c.ctx, func() {
		c.memory.close()
		closeTransport()
	})

	defer c.closeAfter(syncTimeout, errNotSynced).Stop()
	err := metrics.Contain(func() error { return c.sync(watchLease) })
	if err == nil {
		c.memory.synced()
		c.Cluster, err = sharedCluster()
	}
	if err != nil {
		c.close(err)
	}
	return c.Err()
}

// sync starts the reflectors one after the other, so that they share the first request's TCP connection.
func (c *Connection) sync(watchLease bool) error {
	c.serviceReflector = newReflector(c, serviceResource, &limitedSink[*corev1.Service, model.Service]{
		store: c.Services, maxObjects: c.Settings.services, transform: c.readService, weigh: weighService,
	})
	if c.trimRules.Load() != nil {
		c.Services.Subscribe(c.ctx, c.serviceChanged)
	}
	nodes := newReflector(c, nodeResource, &limitedSink[*corev1.Node, model.Node]{
		store: c.Nodes, maxObjects: c.Settings.nodes, transform: c.readNode, weigh: weighNode,
	})
	pods := newReflector(c, endpointSliceResource, &limitedSink[*discoveryv1.EndpointSlice, model.Pods]{
		store: c.Pods, maxObjects: c.Settings.endpointSlices, transform: model.NewPods, weigh: weighPods,
	})
	for _, r := range []*reflector.Reflector{c.serviceReflector, nodes, pods} {
		if err := c.start(r); err != nil {
			return err
		}
	}
	if !watchLease {
		return nil
	}
	leases := newReflector(c, leaseResource, &limitedSink[*coordinationv1.Lease, Lease]{
		store: c.Leases, maxObjects: 1, transform: c.readLease, weigh: func(*Lease) int { return 0 },
	})
	if err := c.start(leases); err != nil {
		return fmt.Errorf("%w: %w", ErrLeaseUnreadable, err)
	}
	return nil
}

// start lists a resource and opens its watch. From then on, any failure of the reflector closes the connection.
func (c *Connection) start(r *reflector.Reflector) error {
	if err := r.List(c.ctx); err != nil {
		return err
	}
	if err := r.OpenWatch(c.ctx); err != nil {
		return err
	}
	c.reflectors = append(c.reflectors, r)
	go func() { c.close(metrics.Contain(func() error { return r.Run(c.ctx) })) }()
	return nil
}

func (c *Connection) readNode(node *corev1.Node) *model.Node {
	return model.NewNode(node, c.Settings.nodeLabels)
}

// Silent returns the resources whose watch has gone silent, while no later watch has been seen to work.
// They are listed again every half minute meanwhile.
func (c *Connection) Silent() (resources []string) {
	for _, r := range c.reflectors {
		if r.Silent() {
			resources = append(resources, r.Name)
		}
	}
	return resources
}

// Version returns the latest resource version that the connection has seen, also after it has ended.
// If a later connection starts at an older one, the server was restored from a backup.
func (c *Connection) Version() (latest string) {
	for _, r := range c.reflectors {
		version := r.Version()
		if latest == "" || watchdog.WentBack(version, latest) {
			latest = version
		}
	}
	return latest
}

// Close ends the watches and frees everything.
func (c *Connection) Close() { c.close(errClosed) }

// Refuse closes the connection of a tenant that has exceeded a limit which only the caller can see.
func (c *Connection) Refuse(what string) { c.close(fmt.Errorf("%w: %s", ErrLimit, what)) }

// addCachedBytes records a change in the size of Cache. It fails if the cache may not grow that much.
func (c *Connection) addCachedBytes(bytes int) error {
	total := c.cachedBytes.Add(int64(bytes))
	if bytes > 0 && total > c.Settings.cacheBytes {
		return fmt.Errorf("%w: its objects need more than limits.cacheBytes (%d)", ErrLimit, c.Settings.cacheBytes)
	}
	c.memory.add(int64(bytes))
	return nil
}
