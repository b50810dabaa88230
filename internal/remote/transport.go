package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/kvfleet/kvfleet/internal/kube"
)

const (
	// responseTimeout bounds a dial, a handshake, a ping and the wait for the response to a read.
	responseTimeout = 10 * time.Second
	// writeTimeout allows for the 30 s that an admission webhook may take.
	writeTimeout = 30*time.Second + responseTimeout
)

// maxErrorBytes bounds an error page.
const maxErrorBytes = 16 << 10

var errRedirect = errors.New("the server answered with a redirect, which is not followed")

// ErrAddressRefused says that a server's address is one that kvfleet may not dial.
var ErrAddressRefused = errors.New("the server's address is not allowed")

// checkAddress is applied to the address that is about to be dialled, so no DNS record can bypass it.
func checkAddress(ip netip.Addr, allowed []netip.Prefix) error {
	ip = ip.Unmap().WithZone("")
	containsIP := func(cidr netip.Prefix) bool { return cidr.Contains(ip) }
	switch {
	case !ip.IsGlobalUnicast() && !ip.IsLoopback():
		return fmt.Errorf("%w: %s is link-local, multicast or unspecified", ErrAddressRefused, ip)
	case len(allowed) > 0 && !slices.ContainsFunc(allowed, containsIP):
		return fmt.Errorf("%w: %s is outside kubeconfig.allowedCIDRs", ErrAddressRefused, ip)
	}
	return nil
}

// newTransport returns a transport of the tenant's own, and a function that closes its connections.
// client-go's transports are not used because they are cached for ever, follow the environment's proxy
// and buffer 4 MiB for each watch.
func newTransport(config *rest.Config, allowed []netip.Prefix) (http.RoundTripper, func(), error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, nil, err
	}
	dialer := connrotation.NewDialer((&net.Dialer{
		Timeout: responseTimeout,
		Control: func(_, address string, _ syscall.RawConn) error {
			target, err := netip.ParseAddrPort(address)
			if err != nil {
				return err
			}
			return checkAddress(target.Addr(), allowed)
		},
	}).DialContext)
	base := &http.Transport{
		DialContext:            dialer.DialContext,
		TLSClientConfig:        tlsConfig,
		TLSHandshakeTimeout:    responseTimeout,
		IdleConnTimeout:        responseTimeout, // the idle timer keeps even a closed connection in memory
		MaxResponseHeaderBytes: 64 << 10,
		DisableCompression:     true,
		ForceAttemptHTTP2:      true,
		HTTP2: &http.HTTP2Config{
			SendPingTimeout: 15 * time.Second, PingTimeout: responseTimeout,
			MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerStream: 512 << 10,
			// The HPACK tables would fill up with dates and request IDs, and then take 6 KiB or more.
			// The size is 1 because 0 selects the default.
			MaxDecoderHeaderTableSize: 1, MaxEncoderHeaderTableSize: 1,
		},
	}
	closeAll := func() {
		base.CloseIdleConnections()
		dialer.CloseAll()
	}
	return kube.Fence(base), closeAll, nil
}

func newHTTPClient(through http.RoundTripper) *http.Client {
	return &http.Client{Transport: through, CheckRedirect: func(*http.Request, []*http.Request) error {
		return errRedirect
	}}
}

// limitResponses checks the response to each request for a single object before client-go gets it,
// because client-go would read and decode a response of any size.
func limitResponses(next http.RoundTripper) http.RoundTripper {
	return kube.RoundTripper(func(request *http.Request) (*http.Response, error) {
		timeout := writeTimeout
		if request.Method == http.MethodGet {
			timeout = responseTimeout
		}
		ctx, cancel := context.WithTimeout(request.Context(), timeout)
		defer cancel()
		response, err := next.RoundTrip(request.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(io.LimitReader(response.Body, maxObjectBytes+1))
		if err == nil {
			err = checkResponse(response, body)
		}
		if err != nil {
			return nil, err
		}
		response.Body = io.NopCloser(bytes.NewReader(body))
		return response, nil
	})
}

func checkResponse(response *http.Response, body []byte) error {
	switch {
	case len(body) > maxObjectBytes:
		return errObjectTooLarge
	case strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeProtobuf):
		// client-go decodes whichever kind a response names, and some kinds are far larger than these.
		content, err := openEnvelope(body, "Status", "Service", "Node", "Event")
		if err != nil {
			return err
		}
		return checkFieldCount(content)
	case response.StatusCode < http.StatusBadRequest || len(body) > maxErrorBytes:
		return fmt.Errorf("%w: it is not protobuf", errGarbage)
	default:
		return nil
	}
}
