package remote

import (
	"context"
	"net/http"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// NewHTTPClient returns a client for a configuration from ParseKubeconfig, for callers that have a
// cache of their own. It follows no redirect and dials no link-local address. Its connections are closed
// when ctx ends.
func NewHTTPClient(ctx context.Context, config *rest.Config) (*http.Client, error) {
	roundTripper, closeTransport, err := newTransport(config, nil)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, closeTransport)
	roundTripper = transport.NewUserAgentRoundTripper(userAgent, roundTripper)
	if config.BearerToken != "" {
		roundTripper = transport.NewBearerAuthRoundTripper(config.BearerToken, roundTripper)
	}
	return newHTTPClient(roundTripper), nil
}
