package lab

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// ProxyHealthPort is where kube-proxy reports its own health.
const ProxyHealthPort = 10256

// Guest is what answers at a VM's IPv4 address: a kernel, and kube-proxy's health ports.
type Guest struct {
	// Connections and Requests count what has arrived at the health ports.
	Connections, Requests atomic.Int64
	// NodePortConnections counts the connections that would have reached a tenant's pod.
	NodePortConnections atomic.Int64

	fleet   *Fleet
	address string

	mu sync.Mutex
	// localPods holds the ready pods that kube-proxy knows of, by healthCheckNodePort.
	localPods map[int32]int
	nodePorts []int32
	// override answers in kube-proxy's place unless it is nil.
	override http.HandlerFunc
	servers  []*http.Server
}

// Boot makes the VM answer at its present address. Its kube-proxy knows the Services, and no pod of
// them until SetLocalPods. The test binary must have called Isolate.
func (vm *VM) Boot(services ...*Service) *Guest {
	f := vm.Tenant.Fleet
	f.T.Helper()
	f.Must(errNoGuests)
	g := &Guest{fleet: f, address: vm.IPv4, localPods: map[int32]int{}}
	for _, service := range services {
		if port := service.Spec.HealthCheckNodePort; port != 0 {
			g.localPods[port] = 0
		}
		for _, port := range service.Spec.Ports {
			g.nodePorts = append(g.nodePorts, port.NodePort)
		}
	}
	g.Thaw()
	g.StartProxy()
	f.T.Cleanup(g.StopProxy)
	return g
}

// Freeze drops every packet for the guest, as a crash does. Its VMI and its Node do not change.
func (g *Guest) Freeze() {
	g.fleet.T.Helper()
	FreezeTogether(g)
}

// FreezeTogether freezes the guests with one command, so that no health check falls between two of them.
func FreezeTogether(guests ...*Guest) {
	f := guests[0].fleet
	f.T.Helper()
	var commands []string
	for _, g := range guests {
		commands = append(commands, "route delete local "+g.address+" dev lo")
	}
	f.Must(runIP(commands...))
}

// Thaw undoes Freeze.
func (g *Guest) Thaw() {
	g.fleet.T.Helper()
	// With the guest's address as their source, kvfleet's own sockets would freeze with the guest.
	g.fleet.Must(runIP("route replace local " + g.address + " dev lo src 127.0.0.1"))
}

// StopProxy closes every port, so that the guest refuses connections.
func (g *Guest) StopProxy() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, server := range g.servers {
		_ = server.Close()
	}
	g.servers = nil
}

// StartProxy undoes StopProxy. The guest must not be frozen.
func (g *Guest) StartProxy() {
	g.fleet.T.Helper()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.listen(ProxyHealthPort, &g.Connections, g.healthHandler(ProxyHealthPort))
	for port := range g.localPods {
		g.listen(port, &g.Connections, g.healthHandler(port))
	}
	for _, port := range g.nodePorts {
		g.listen(port, &g.NodePortConnections, http.NotFound)
	}
}

// SetLocalPods sets how many ready pods of a Local Service the guest's kube-proxy knows of.
func (g *Guest) SetLocalPods(service *Service, pods int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.localPods[service.Spec.HealthCheckNodePort] = pods
}

// AnswerWith replaces the answer of every health port. With nil, kube-proxy answers again.
func (g *Guest) AnswerWith(handler http.HandlerFunc) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.override = handler
}

// WasAsked holds once a health check has reached the guest.
func (g *Guest) WasAsked() error {
	if g.Requests.Load() == 0 {
		return fmt.Errorf("no health check has reached %s", g.address)
	}
	return nil
}

// URL returns the address of one of the guest's ports.
func (g *Guest) URL(port int32) string { return "http://" + g.hostPort(port) }

func (g *Guest) hostPort(port int32) string {
	return net.JoinHostPort(g.address, strconv.Itoa(int(port)))
}

func (g *Guest) listen(port int32, connections *atomic.Int64, handler http.HandlerFunc) {
	// Like kube-proxy's, this listener turns on the kernel's keep-alive.
	listener, err := net.Listen("tcp", g.hostPort(port))
	g.fleet.Must(err)
	server := &http.Server{Handler: handler, ConnState: countNew(connections)}
	g.servers = append(g.servers, server)
	go func() { _ = server.Serve(listener) }()
}

func countNew(connections *atomic.Int64) func(net.Conn, http.ConnState) {
	return func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
}

func (g *Guest) healthHandler(port int32) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		g.mu.Lock()
		override, pods := g.override, g.localPods[port]
		g.mu.Unlock()
		g.Requests.Add(1)
		switch {
		case override != nil:
			override(w, r)
		case port == ProxyHealthPort:
			fmt.Fprint(w, `{"healthy": true}`)
		case pods == 0:
			http.Error(w, `{"localEndpoints": 0}`, http.StatusServiceUnavailable)
		default:
			fmt.Fprintf(w, `{"localEndpoints": %d}`, pods)
		}
	}
}

// AnswerSlowly sends the head of an answer at one byte a second, and never ends it.
func AnswerSlowly(w http.ResponseWriter, _ *http.Request) {
	answerRaw(w, "HTTP/1.1 200 OK\r\nX-Slow: ", "a", time.Second)
}

// AnswerEndlessly sends a body with no end, as fast as it is read.
func AnswerEndlessly(w http.ResponseWriter, _ *http.Request) {
	answerRaw(w, "HTTP/1.1 200 OK\r\n\r\n", string(make([]byte, 1<<16)), 0)
}

// Garbage is the text in the answers of AnswerGarbage, which kvfleet must never repeat.
const Garbage = "guest-garbage"

// AnswerGarbage sends bytes that are not HTTP.
func AnswerGarbage(w http.ResponseWriter, _ *http.Request) {
	answerRaw(w, "\x00\xff"+Garbage+"\r\n\r\n", "\x1b[2J", time.Second)
}

// answerRaw writes head to the connection, and then filler again and again until the client closes it.
func answerRaw(w http.ResponseWriter, head, filler string, interval time.Duration) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	_, err = io.WriteString(conn, head)
	for err == nil {
		time.Sleep(interval)
		_, err = io.WriteString(conn, filler)
	}
}
