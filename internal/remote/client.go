package remote

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/kvfleet/kvfleet/internal/kube"
)

// linkKey is the context key of the link that a request is for.
type linkKey struct{}

// sharedCluster is the one cluster.Cluster that all connections use. One with its codecs and REST clients
// takes 15 KiB, and tenants differ only in where a request goes, which the request's context says.
var sharedCluster = sync.OnceValues(func() (cluster.Cluster, error) {
	// The queues pace the writes, so the client has no rate limit to wait on.
	config := &rest.Config{Host: "https://tenant", QPS: -1, WarningHandlerWithContext: rest.NoWarnings{}}
	return cluster.New(config, func(o *cluster.Options) {
		o.HTTPClient = newHTTPClient(kube.ReportRetryAfter(limitResponses(kube.RoundTripper(sendToTenant))))
		o.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return kube.Mapper, nil }
		o.Cache.ReaderFailOnMissingInformer = true
		o.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
			options.Cache = nil
			return client.New(config, options)
		}
	})
})

// sendToTenant sends a request of sharedCluster through the link in its context.
func sendToTenant(request *http.Request) (*http.Response, error) {
	l, named := request.Context().Value(linkKey{}).(*link)
	if !named {
		return nil, errors.New("a tenant is reached only through its connection's GetClient")
	}
	target, err := url.Parse(l.server + request.URL.RequestURI())
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.URL, request.Host = target, ""
	request.Header.Set("User-Agent", userAgent)
	request.Header["Authorization"] = l.header["Authorization"]
	return l.send(request)
}

// GetClient returns a client that reads from the server, not from the cache.
func (c *Connection) GetClient() client.Client { return tenantClient{c.Cluster.GetClient(), c.link} }

// GetAPIReader is GetClient.
func (c *Connection) GetAPIReader() client.Reader { return c.GetClient() }

// bind returns a context whose requests go to this tenant.
func (l *link) bind(ctx context.Context) context.Context {
	return context.WithValue(ctx, linkKey{}, l)
}

// tenantClient sends each request of the shared client to one tenant.
type tenantClient struct {
	client.Client
	link *link
}

func (t tenantClient) Get(
	ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption,
) error {
	return t.Client.Get(t.link.bind(ctx), key, obj, opts...)
}

func (t tenantClient) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return t.Client.List(t.link.bind(ctx), list, opts...)
}

func (t tenantClient) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	return t.Client.Apply(t.link.bind(ctx), obj, opts...)
}

func (t tenantClient) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	return t.Client.Create(t.link.bind(ctx), obj, opts...)
}

func (t tenantClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	return t.Client.Update(t.link.bind(ctx), obj, opts...)
}

func (t tenantClient) Patch(
	ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption,
) error {
	return t.Client.Patch(t.link.bind(ctx), obj, patch, opts...)
}

func (t tenantClient) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	return t.Client.Delete(t.link.bind(ctx), obj, opts...)
}

func (t tenantClient) DeleteAllOf(ctx context.Context, obj client.Object, opts ...client.DeleteAllOfOption) error {
	return t.Client.DeleteAllOf(t.link.bind(ctx), obj, opts...)
}

func (t tenantClient) Status() client.SubResourceWriter { return t.SubResource("status") }

func (t tenantClient) SubResource(name string) client.SubResourceClient {
	return subResourceClient{t.Client.SubResource(name), t.link}
}

type subResourceClient struct {
	shared client.SubResourceClient
	link   *link
}

func (s subResourceClient) Get(ctx context.Context, obj, sub client.Object, opts ...client.SubResourceGetOption) error {
	return s.shared.Get(s.link.bind(ctx), obj, sub, opts...)
}

func (s subResourceClient) Apply(
	ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption,
) error {
	return s.shared.Apply(s.link.bind(ctx), obj, opts...)
}

func (s subResourceClient) Create(
	ctx context.Context, obj, sub client.Object, opts ...client.SubResourceCreateOption,
) error {
	return s.shared.Create(s.link.bind(ctx), obj, sub, opts...)
}

func (s subResourceClient) Update(
	ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption,
) error {
	return s.shared.Update(s.link.bind(ctx), obj, opts...)
}

func (s subResourceClient) Patch(
	ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption,
) error {
	return s.shared.Patch(s.link.bind(ctx), obj, patch, opts...)
}
