package lab

import (
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
)

// AllGuestsConnections counts the connections that have arrived at the guests of BootAllGuests.
var AllGuestsConnections atomic.Int64

// BootAllGuests makes a healthy kube-proxy answer at every IPv4 address that a lab gives to VMs, until
// the program ends. It is for fleets that are too large for Boot, and cannot be used beside it.
func BootAllGuests() error {
	if errNoGuests != nil {
		return errNoGuests
	}
	listener, err := net.Listen("tcp4", fmt.Sprint(":", ProxyHealthPort))
	if err != nil {
		return err
	}
	go serveHealthy(listener)
	return runIP("route replace local 10.128.0.0/9 dev lo src 127.0.0.1")
}

// Silence drops every packet for the VM's present address until end is called, after BootAllGuests.
func (vm *VM) Silence() (end func()) {
	f, route := vm.Tenant.Fleet, "blackhole "+vm.IPv4+" table local"
	f.T.Helper()
	f.Must(runIP("route add " + route))
	return func() { f.Must(runIP("route delete " + route)) }
}

// ReportLocalPod makes the VM answer 200 at a Local Service's healthCheckNodePort, after BootAllGuests.
func (vm *VM) ReportLocalPod(service *Service) {
	f := vm.Tenant.Fleet
	f.T.Helper()
	if service.Spec.HealthCheckNodePort == ProxyHealthPort { // the lab's range of node ports includes it
		return
	}
	listener, err := net.Listen("tcp", fmt.Sprint(vm.IPv4, ":", service.Spec.HealthCheckNodePort))
	f.Must(err)
	f.T.Cleanup(func() { _ = listener.Close() })
	go serveHealthy(listener)
}

func serveHealthy(listener net.Listener) {
	server := &http.Server{
		Handler:   http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		ConnState: countNew(&AllGuestsConnections),
	}
	_ = server.Serve(listener)
}
