package kube

import (
	"net"
	"net/http"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// pingSoon has a dead connection noticed in 20 s. client-go takes 45 s, in which its watches look well.
func pingSoon(config *rest.Config) {
	const idle, patience = 10 * time.Second, 10 * time.Second
	if config.Transport != nil {
		return // the caller's own
	}
	if config.Dial == nil {
		// With a dialer of its own the client shares its transport with no other.
		config.Dial = (&net.Dialer{Timeout: patience}).DialContext
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		for inner := next; ; {
			switch transport := inner.(type) {
			case *http.Transport:
				transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: idle, PingTimeout: patience}
				return next
			case utilnet.RoundTripperWrapper:
				inner = transport.WrappedRoundTripper()
			default:
				return next
			}
		}
	})
}
