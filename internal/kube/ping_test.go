package kube

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// client-go wraps its transport in several layers, and in one more for a CA file as a Pod has it.
func TestPingSoonReachesTheTransport(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	server.Close()
	file := filepath.Join(t.TempDir(), "ca.crt")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	if err := os.WriteFile(file, certificate, 0o600); err != nil {
		t.Fatal(err)
	}
	config := &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAFile: file}}
	pingSoon(config)
	transport, err := rest.TransportFor(config)
	if err != nil {
		t.Fatal(err)
	}
	for {
		wrapper, wraps := transport.(utilnet.RoundTripperWrapper)
		if !wraps {
			break
		}
		transport = wrapper.WrappedRoundTripper()
	}
	if h2 := transport.(*http.Transport).HTTP2; h2 == nil || h2.SendPingTimeout+h2.PingTimeout != 20*time.Second {
		t.Errorf("got %+v", h2)
	}
}
