package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/text"
)

const syncTimeout = 2 * time.Minute

// ordinaryConnector makes controller-runtime clusters, with informers. It is the default Connector.
type ordinaryConnector struct {
	provider *Provider
	log      logr.Logger
	// failing is set once a problem has been logged, until there is none.
	failing bool
}

func newOrdinaryConnector(ctx context.Context, p *Provider, discovered *DiscoveredTenant) *ordinaryConnector {
	log := logr.FromContextOrDiscard(ctx).WithValues("tenant", discovered.ID.String())
	return &ordinaryConnector{provider: p, log: log}
}

// Admit engages every tenant that is not paused.
func (o *ordinaryConnector) Admit(status Status) (engage bool, recheck time.Time) {
	problem := cmp.Or(status.KubeconfigError, status.ConnectError)
	if status.Entry.Invalid != "" {
		problem = errors.New(status.Entry.Invalid)
	}
	if problem != nil && !o.failing {
		o.log.Error(errors.New(text.Plain(problem.Error(), 1000)), "Cannot connect to a tenant")
	}
	o.failing = problem != nil
	return !status.Entry.Paused, time.Time{}
}

// Connect syncs the kinds that the controllers are known to watch or index, so that engaging
// does not wait for them.
func (o *ordinaryConnector) Connect(ctx context.Context, config *rest.Config) (Connection, error) {
	ctx, lose := context.WithCancelCause(ctx)
	deadline := time.AfterFunc(syncTimeout, func() { lose(fmt.Errorf("not synced within %v", syncTimeout)) })
	defer deadline.Stop()
	httpClient, err := remote.NewHTTPClient(ctx, config)
	if err != nil {
		return nil, err
	}
	guarded := &rest.Config{Host: config.Host, Transport: httpClient.Transport, QPS: -1}
	defaults := func(c *cluster.Options) { c.HTTPClient, c.Logger = httpClient, o.log }
	options := append([]cluster.Option{defaults}, o.provider.options.ClusterOptions...)
	inner, err := cluster.New(guarded, options...)
	if err != nil {
		return nil, err
	}
	go func() { lose(inner.Start(ctx)) }()
	inner.GetCache().WaitForCacheSync(ctx)
	// Informers retry for ever without reporting an error, so one request checks whether the server answers.
	if _, err := inner.GetRESTMapper().RESTMapping(schema.GroupKind{Kind: "Namespace"}); err != nil {
		return nil, err
	}
	for _, object := range o.provider.watched.Range {
		_, err := inner.GetCache().GetInformer(ctx, object.(client.Object))
		if err != nil && !meta.IsNoMatchError(err) {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
	}
	return &ordinaryCluster{Cluster: inner, ctx: ctx, provider: o.provider}, context.Cause(ctx)
}

type ordinaryCluster struct {
	cluster.Cluster
	ctx      context.Context
	provider *Provider
}

func (c *ordinaryCluster) Context() context.Context { return c.ctx }

func (c *ordinaryCluster) GetCache() cache.Cache {
	return recordingCache{c.Cluster.GetCache(), c.provider}
}

// recordingCache tells the Provider which kinds are watched, since the manager does not.
type recordingCache struct {
	cache.Cache
	provider *Provider
}

func (c recordingCache) GetInformer(
	ctx context.Context, object client.Object, options ...cache.InformerGetOption,
) (cache.Informer, error) {
	c.provider.recordWatchedKind(object)
	return c.Cache.GetInformer(ctx, object, options...)
}

// recordWatchedKind has later connections sync the object's kind.
func (p *Provider) recordWatchedKind(object client.Object) {
	// Unstructured and metadata-only objects differ by their kind, and typed ones by their type.
	type watch struct {
		goType reflect.Type
		kind   schema.GroupVersionKind
	}
	key := watch{reflect.TypeOf(object), object.GetObjectKind().GroupVersionKind()}
	p.watched.LoadOrStore(key, object.DeepCopyObject())
}
