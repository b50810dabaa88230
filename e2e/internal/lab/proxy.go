package lab

import (
	"crypto/rand"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Proxy is kvfleet's only way to an API server. It records requests and injects faults. Clients
// present the proxy's own token, which it swaps for the credential that the server authorises.
type Proxy struct {
	fleet   *Fleet
	server  *httptest.Server
	forward http.Handler
	// silences counts the calls of Silence.
	silences atomic.Int64

	mu       sync.Mutex
	token    string
	fault    Fault
	requests Requests
	denied   Requests
}

// NewProxy opens a proxy to the server of upstream, with its credential, until the fleet ends.
func (f *Fleet) NewProxy(upstream *rest.Config) *Proxy { return f.newProxy(upstream, pass) }

// newProxy puts view between the injected faults and the server.
func (f *Fleet) newProxy(upstream *rest.Config, view Fault) *Proxy {
	target, err := url.Parse(upstream.Host)
	f.Must(err)
	transport, err := rest.TransportFor(upstream)
	f.Must(err)
	silent := log.New(io.Discard, "", 0)
	p := &Proxy{fleet: f, token: rand.Text()}
	forward := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: silent,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Authorization")
		},
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode == http.StatusForbidden {
				p.mu.Lock()
				defer p.mu.Unlock()
				p.denied = append(p.denied, ParseRequest(response.Request))
			}
			return nil
		},
	}
	p.forward = p.silenceable(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { view(w, r, forward) }))
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.server.EnableHTTP2, p.server.Config.ErrorLog = true, silent
	p.server.StartTLS()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.proxies = append(f.proxies, p)
	return p
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	p.requests = append(p.requests, ParseRequest(r))
	token, fault := p.token, p.fault
	p.mu.Unlock()
	switch {
	case r.Header.Get("Authorization") != "Bearer "+token:
		Status(http.StatusUnauthorized)(w, r, p.forward)
	case fault != nil:
		fault(w, r, p.forward)
	default:
		p.forward.ServeHTTP(w, r)
	}
}

// URL returns the proxy's address.
func (p *Proxy) URL() string { return p.server.URL }

// Kubeconfig returns a kubeconfig for the proxy, after edits.
func (p *Proxy) Kubeconfig(edits ...func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) []byte {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	config := kubeconfig(p.URL(), ca, p.Token())
	for _, edit := range edits {
		edit(config.Clusters[KubeconfigEntry], config.AuthInfos[KubeconfigEntry])
	}
	data, err := clientcmd.Write(*config)
	p.fleet.Must(err)
	return data
}

// KubeconfigFile writes Kubeconfig to a file and returns its path.
func (p *Proxy) KubeconfigFile() string { return p.fleet.File("kubeconfig", string(p.Kubeconfig())) }

// Token returns the bearer token that the proxy accepts.
func (p *Proxy) Token() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.token
}

// Inject applies fault to every later request; nil lifts it. Open watches go on until Cut.
func (p *Proxy) Inject(fault Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault = fault
}

// Cut drops every open connection.
func (p *Proxy) Cut() { p.server.CloseClientConnections() }

// Down makes the server look unavailable until Up.
func (p *Proxy) Down() {
	p.Inject(Status(http.StatusServiceUnavailable))
	p.Cut()
}

// Up lifts any fault.
func (p *Proxy) Up() { p.Inject(nil) }

// Revoke invalidates every kubeconfig given out so far.
func (p *Proxy) Revoke() {
	p.mu.Lock()
	p.token = rand.Text()
	p.mu.Unlock()
	p.Cut()
}

// Requests returns what the proxy has received since ResetRequests.
func (p *Proxy) Requests() Requests {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// ResetRequests forgets the requests so far.
func (p *Proxy) ResetRequests() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = nil
}

// Denied returns the requests that the API server itself answered with 403.
func (p *Proxy) Denied() Requests {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.denied)
}

// close does not wait for handlers, as httptest's Close would for a request that hangs.
func (p *Proxy) close() { _ = p.server.Config.Close() }
