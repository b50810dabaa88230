package servicelist

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/internal/cli/explain"
	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
)

// Summary is one load balancer, or a tenant Service that has been refused one.
type Summary struct {
	Tenant  string `json:"tenant"`
	Service string `json:"service"`
	// Twin is "namespace/name", or empty if the Service has none.
	Twin          string   `json:"twin,omitempty"`
	TrafficPolicy string   `json:"trafficPolicy,omitempty"`
	Addresses     []string `json:"addresses"`
	// ReadyVMs counts the ready endpoints, and Hosts are the infra nodes under them.
	ReadyVMs int      `json:"readyVMs"`
	Hosts    []string `json:"hosts"`
	// OnlyHost says that no ready endpoint is on another host than the one asked about.
	OnlyHost bool `json:"onlyHost,omitempty"`
	// Held are the endpoints that are kept from new connections, sorted by VM.
	Held []Hold `json:"held,omitempty"`
	// TenantDeleted says that the tenant is being deleted, or has been. Its Services then have no Problems.
	TenantDeleted bool            `json:"tenantDeleted,omitempty"`
	Problems      []desired.Cause `json:"problems"`

	// allHosts includes those of endpoints that are not ready.
	allHosts []string
}

// Hold is a VM that stays in a twin's slices and takes no traffic, with the cause.
type Hold struct {
	VM   string `json:"vm"`
	Host string `json:"host"`
	desired.Cause
}

// summarize says what the twin and its slices show.
func summarize(twin *corev1.Service, written []*discoveryv1.EndpointSlice) Summary {
	origin, _ := names.OriginOf(twin)
	s := Summary{
		Tenant:        origin.InfraID.String(),
		Service:       origin.Service.String(),
		Twin:          twin.Namespace + "/" + twin.Name,
		TrafficPolicy: string(twin.Spec.ExternalTrafficPolicy),
		Addresses:     desired.Addresses(twin.Status.LoadBalancer.Ingress),
		Problems:      []desired.Cause{},
	}
	if id, err := names.TenantOf(twin); err == nil {
		s.Tenant = id.String()
	}
	s.addEndpoints(written)
	if len(s.Addresses) == 0 {
		s.Problems = append(s.Problems, desired.Causef(names.AddressPending, "the load balancer has no address"))
	}
	if s.ReadyVMs == 0 {
		s.Problems = append(s.Problems, desired.Causef(names.NoEndpoints, "the load balancer has no ready endpoint"))
	}
	return s
}

// addEndpoints counts each VM once. It has an endpoint in each family, and may be in two slices for a moment.
func (s *Summary) addEndpoints(written []*discoveryv1.EndpointSlice) {
	ready, hosts := map[discoveryv1.AddressType]sets.Set[string]{}, sets.New[string]()
	for _, slice := range written {
		if ready[slice.AddressType] == nil {
			ready[slice.AddressType] = sets.New[string]()
		}
		holds := sliceplan.StoredHolds(slice)
		for i := range slice.Endpoints {
			e := sliceplan.ReadEndpoint(&slice.Endpoints[i])
			s.allHosts = append(s.allHosts, e.Host)
			if e.Ready() {
				ready[slice.AddressType].Insert(e.Address.String())
				hosts.Insert(e.Host)
			} else if cause, held := holds[e.VM]; held {
				s.Held = append(s.Held, Hold{VM: e.VM, Host: e.Host, Cause: cause})
			}
		}
	}
	for _, addresses := range ready {
		s.ReadyVMs = max(s.ReadyVMs, addresses.Len())
	}
	s.Hosts = sets.List(hosts.Delete(""))
	slices.SortFunc(s.Held, func(a,
		b Hold) int {
		return cmp.Or(cmp.Compare(a.VM, b.VM), cmp.Compare(a.Reason, b.Reason))
	})
	s.Held = slices.Compact(s.Held)
}

// addReport puts the problems that the controller has published first. published may be nil.
func (s *Summary) addReport(report fleetstatus.Tenant, published *status.Service) {
	if report.Leaving() {
		s.TenantDeleted, s.Problems = true, []desired.Cause{}
		return
	}
	if published == nil {
		return
	}
	explained := func(seen desired.Cause) bool {
		return slices.ContainsFunc(published.Problems, func(cause desired.Cause) bool {
			whyNoAddress := seen.Reason == names.AddressPending && explain.HopOf(cause.Reason) == explain.AddressHop
			return cause.Reason == seen.Reason || whyNoAddress
		})
	}
	s.Problems = slices.Insert(slices.DeleteFunc(s.Problems, explained), 0, published.Problems...)
}
