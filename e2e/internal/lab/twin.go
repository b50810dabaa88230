package lab

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// TwinName returns the name of the Service's twin in the infra cluster.
func (s *Service) TwinName() string {
	return fmt.Sprintf("%.32s", "a"+strings.ReplaceAll(string(s.UID), "-", ""))
}

// TwinLabels returns the three labels that make an infra Service this Service's twin.
func (s *Service) TwinLabels() map[string]string {
	return map[string]string{
		ClusterNameLabel:                            s.Tenant.Name,
		"cluster.x-k8s.io/tenant-service-name":      s.Name,
		"cluster.x-k8s.io/tenant-service-namespace": s.Namespace,
	}
}

func (s *Service) infra() *Server { return s.Tenant.Fleet.Lab.Infra }

// Twin reads the twin.
func (s *Service) Twin() (*corev1.Service, error) {
	return Get[corev1.Service](s.infra(), s.Tenant.VMNamespace, s.TwinName())
}

// TwinHas holds when the twin exists and passes test.
func (s *Service) TwinHas(test func(*corev1.Service) error) Check {
	return Has(s.infra(), s.Tenant.VMNamespace, s.TwinName(), test)
}

// EditTwin changes the twin, as someone in the infra cluster might.
func (s *Service) EditTwin(edit func(*corev1.Service)) {
	s.Tenant.Fleet.T.Helper()
	Edit(s.Tenant.Fleet, s.infra(), s.Tenant.VMNamespace, s.TwinName(), edit)
}

// EditTwinStatus changes the twin's status, as an allocator might.
func (s *Service) EditTwinStatus(edit func(*corev1.Service)) {
	s.Tenant.Fleet.T.Helper()
	EditStatus(s.Tenant.Fleet, s.infra(), s.Tenant.VMNamespace, s.TwinName(), edit)
}

// TwinSlices returns all slices of the twin, whoever manages them.
func (s *Service) TwinSlices() ([]discoveryv1.EndpointSlice, error) {
	var list discoveryv1.EndpointSliceList
	err := s.infra().List(s.Tenant.Fleet.Context(), &list,
		client.InNamespace(s.Tenant.VMNamespace), client.MatchingLabels{discoveryv1.LabelServiceName: s.TwinName()})
	return list.Items, err
}

// Addresses returns the IPs and hostnames in a Service's status.
func Addresses(service *corev1.Service) []string {
	var addresses []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, ingress.IP+ingress.Hostname)
	}
	return addresses
}

// HasAddress holds when the twin has an address and the Service shows the same.
func (s *Service) HasAddress() error {
	twin, err := s.Twin()
	if err != nil {
		return err
	}
	if len(Addresses(twin)) == 0 {
		return errors.New("the twin of " + s.Name + " has no address")
	}
	return s.Has(func(service *corev1.Service) error {
		return Equal("addresses of "+s.Name, Addresses(service), Addresses(twin))
	})()
}

// NoTwin holds when neither the twin nor a slice of it exists.
func (s *Service) NoTwin() error {
	_, err := s.Twin()
	if err := Absent("the twin of "+s.Name, err); err != nil {
		return err
	}
	found, err := s.TwinSlices()
	return errors.Join(err, Equal("slices of "+s.Name, len(found), 0))
}

// RouteState sums up an endpoint's conditions.
type RouteState string

// The states of a Route.
const (
	Ready    RouteState = "ready"
	Draining RouteState = "draining"
	Unready  RouteState = "unready"
)

// Route is one endpoint and port of a twin, as kube-proxy reads it.
type Route struct {
	Address, Host string
	PortName      string
	Protocol      corev1.Protocol
	Port          int32
	State         RouteState
}

// Routes returns what all the twin's slices hold, sorted.
func (s *Service) Routes() ([]Route, error) {
	found, err := s.TwinSlices()
	var routes []Route
	for _, slice := range found {
		for _, endpoint := range slice.Endpoints {
			for _, port := range slice.Ports {
				routes = append(routes, Route{
					Address: endpoint.Addresses[0], Host: ptr.Deref(endpoint.NodeName, ""),
					State:    StateOf(endpoint.Conditions),
					PortName: ptr.Deref(port.Name, ""), Protocol: ptr.Deref(port.Protocol, ""),
					Port: ptr.Deref(port.Port, 0),
				})
			}
		}
	}
	return sorted(routes), err
}

// StateOf returns the state that an endpoint with these conditions is in.
func StateOf(conditions discoveryv1.EndpointConditions) RouteState {
	switch {
	case ptr.Deref(conditions.Ready, true):
		return Ready
	case ptr.Deref(conditions.Serving, true) && ptr.Deref(conditions.Terminating, false):
		return Draining
	}
	return Unready
}

// RoutesTo holds when the twin's endpoints are exactly these VMs, all ready, at the node ports.
func (s *Service) RoutesTo(vms ...*VM) Check { return s.RoutesAre(vms, nil) }

// RoutesAre is RoutesTo with some VMs that drain.
func (s *Service) RoutesAre(ready, draining []*VM) Check {
	return s.RoutesBy(map[RouteState][]*VM{Ready: ready, Draining: draining})
}

// RoutesBy is RoutesTo with VMs in any state.
func (s *Service) RoutesBy(states map[RouteState][]*VM) Check {
	return func() error {
		got, err := s.Routes()
		if err != nil {
			return err
		}
		var want []Route
		for state, vms := range states {
			want = append(want, s.routesFor(vms, state)...)
		}
		return Equal("routes of "+s.Name, got, sorted(want))
	}
}

func (s *Service) routesFor(vms []*VM, state RouteState) []Route {
	var routes []Route
	for _, vm := range vms {
		addresses := map[corev1.IPFamily]string{corev1.IPv4Protocol: vm.IPv4, corev1.IPv6Protocol: vm.IPv6}
		for family, address := range addresses {
			if address == "" || !slices.Contains(s.Spec.IPFamilies, family) {
				continue
			}
			for _, port := range s.Spec.Ports {
				routes = append(routes, Route{
					Address: address, Host: vm.Host, PortName: port.Name, Protocol: port.Protocol, Port: port.NodePort,
					State: state,
				})
			}
		}
	}
	return routes
}

func sorted(routes []Route) []Route {
	slices.SortFunc(routes, func(a, b Route) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return routes
}
