package remote

import (
	"context"
	"net/http"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// NewHTTPClient returns a client for a configuration from ParseKubeconfig, for those who bring their own
// cache. It follows no redirect and dials no link-local address. Its connections close when ctx ends.
func NewHTTPClient(ctx context.Context, config *rest.Config) (*http.Client, error) {
	through, closeTransport, err := newTransport(config, nil)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, closeTransport)
	through = transport.NewUserAgentRoundTripper(userAgent, through)
	if config.BearerToken != "" {
		through = transport.NewBearerAuthRoundTripper(config.BearerToken, through)
	}
	return newHTTPClient(through), nil
}
