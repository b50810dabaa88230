package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// ServiceList is the answer of `kvfleet services`.
type ServiceList struct {
	Services []Summary `json:"services"`
	// Unseen says what may be missing from Services.
	Unseen []string `json:"unseen"`
}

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
	OnlyHost bool            `json:"onlyHost,omitempty"`
	Problems []desired.Cause `json:"problems"`

	// allHosts includes those of endpoints that are not ready.
	allHosts []string
}

// Filter narrows a ServiceList. The zero Filter keeps everything.
type Filter struct {
	// Namespace is that of the tenants' Clusters or Secrets.
	Namespace string
	Host      string
	Problems  bool
}

// List reads the fleet's load balancers from the infra cluster alone.
func List(ctx context.Context, c *fleetclient.Client, filter Filter) (_ ServiceList, err error) {
	in, namespaces := Inventory{Instance: c.Instance, Fleet: c.Fleet, InfraIDOf: c.InfraIDOf}, []string{""}
	if filter.Namespace != "" {
		namespaces = c.InfraNamespaces(tenant.ID{Namespace: filter.Namespace})
	}
	if in.Twins, err = c.ListTwins(ctx, namespaces...); apierrors.IsForbidden(err) && filter.Namespace == "" {
		return ServiceList{}, fmt.Errorf("name a namespace with -n: %w", err)
	} else if err != nil {
		return ServiceList{}, err
	}
	if in.Slices, err = c.ListSlices(ctx, namespaces...); err != nil {
		return ServiceList{}, err
	}
	if errors.Is(c.FleetUnseen, fleetclient.ErrNoFleet) && !in.HasTwins() {
		return ServiceList{}, c.FleetUnseen // an empty answer for a misspelt --instance would look like health
	}
	list := in.List(filter)
	if c.FleetUnseen != nil {
		list.Unseen = append(list.Unseen, "refused and degraded Services, which the controller reports: "+c.FleetUnseen.Error())
	}
	// An empty answer for a misspelt host would look like leave to drain.
	if filter.Host != "" && len(list.Services) == 0 {
		if hosts, err := c.Hosts(ctx); err != nil {
			list.Unseen = append(list.Unseen, fmt.Sprintf("whether there is an infra node %s: %v", filter.Host, err))
		} else if _, exists := hosts[filter.Host]; !exists {
			return ServiceList{}, fmt.Errorf("--host: the infra cluster has no node %s", filter.Host)
		}
	}
	return list, nil
}

// Inventory is what a ServiceList is made from.
type Inventory struct {
	Instance  string
	Fleet     *fleetstatus.Fleet
	InfraIDOf func(tenant.ID) tenant.ID
	Twins     []*corev1.Service
	Slices    []discoveryv1.EndpointSlice
}

// HasTwins reports whether a twin has the instance's mark, or there are only cloud-provider-kubevirt's,
// as before a first installation.
func (in Inventory) HasTwins() bool {
	marks := map[string]bool{}
	for _, twin := range in.Twins {
		marks[twin.Labels[names.InstanceLabel]] = true
	}
	return marks[in.Instance] || marks[""] && len(marks) == 1
}

// List sorts the Services by tenant and name.
func (in Inventory) List(filter Filter) ServiceList {
	list := ServiceList{Services: []Summary{}, Unseen: in.missing(filter.Namespace)}
	for _, s := range in.summaries() {
		switch {
		case filter.Namespace != "" && !strings.HasPrefix(s.Tenant, filter.Namespace+"/"):
		case filter.Host != "" && !slices.Contains(s.allHosts, filter.Host):
		case filter.Problems && len(s.Problems) == 0:
		case !filter.Problems && s.Twin == "":
		default:
			s.OnlyHost = filter.Host != "" && !slices.ContainsFunc(s.Hosts, func(host string) bool { return host != filter.Host })
			list.Services = append(list.Services, s)
		}
	}
	slices.SortFunc(list.Services, func(a, b Summary) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Twin, b.Twin))
	})
	return list
}

func (in Inventory) summaries() (all []Summary) {
	written := map[client.ObjectKey][]*discoveryv1.EndpointSlice{}
	for i, slice := range in.Slices {
		twin := client.ObjectKey{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
		written[twin] = append(written[twin], &in.Slices[i])
	}
	rows, served, listed := map[tenant.ID]fleetstatus.Tenant{}, map[string]bool{}, map[*status.Service]bool{}
	for _, row := range in.Fleet.Tenants {
		if id, err := tenant.ParseID(row.ID); err == nil {
			infraID := in.InfraIDOf(id)
			rows[infraID], served[infraID.Namespace] = row, true
		}
	}
	for _, twin := range in.Twins {
		origin, _ := names.OriginOf(twin)
		// A twin with no mark is cloud-provider-kubevirt's. It counts unless the fleet serves only other namespaces.
		if mark := twin.Labels[names.InstanceLabel]; mark != in.Instance && (mark != "" || len(in.Fleet.Shards) > 0 && !served[twin.Namespace]) {
			continue
		}
		s := summarize(twin, written[client.ObjectKeyFromObject(twin)])
		if row, reported := rows[origin.InfraID]; reported {
			if twin.Labels[names.InstanceLabel] == "" {
				s.Tenant = row.ID
			}
			if published := row.Services.Find(s.Service, twin.Name); published != nil {
				listed[published], s.Problems = true, slices.Concat(published.Problems, unexplained(s.Problems, published.Problems))
			}
		}
		s.Problems = append([]desired.Cause{}, s.Problems...)
		all = append(all, s)
	}
	for _, row := range in.Fleet.Tenants {
		services := cmp.Or(row.Services, &status.Services{})
		for i := range services.Items {
			if published := &services.Items[i]; !listed[published] {
				all = append(all, Summary{Tenant: row.ID, Service: published.Name, Addresses: []string{}, Hosts: []string{}, Problems: published.Problems})
			}
		}
	}
	return all
}

// unexplained drops the problems seen on a twin for which the controller has published the cause.
func unexplained(seen, published []desired.Cause) []desired.Cause {
	return slices.DeleteFunc(seen, func(problem desired.Cause) bool {
		return slices.ContainsFunc(published, func(cause desired.Cause) bool {
			return cause.Reason == problem.Reason || hopOf(cause.Reason) == AddressHop && problem.Reason == names.AddressPending
		})
	})
}

func summarize(twin *corev1.Service, written []*discoveryv1.EndpointSlice) Summary {
	origin, _ := names.OriginOf(twin)
	s := Summary{
		Tenant: origin.InfraID.String(), Service: origin.Service.String(), Twin: twin.Namespace + "/" + twin.Name,
		TrafficPolicy: string(twin.Spec.ExternalTrafficPolicy), Addresses: desired.Addresses(twin.Status.LoadBalancer.Ingress),
	}
	if id, err := names.TenantOf(twin); err == nil {
		s.Tenant = id.String()
	}
	// A VM has one endpoint in each family, and may be in two slices while its manager changes.
	ready := map[discoveryv1.AddressType][]string{}
	for _, slice := range written {
		for _, e := range slice.Endpoints {
			host := ptr.Deref(e.NodeName, "")
			if s.allHosts = append(s.allHosts, host); model.HealthOf(e.Conditions) == model.Ready && len(e.Addresses) > 0 {
				ready[slice.AddressType], s.Hosts = append(ready[slice.AddressType], e.Addresses[0]), append(s.Hosts, host)
			}
		}
	}
	for _, addresses := range ready {
		s.ReadyVMs = max(s.ReadyVMs, len(distinct(addresses)))
	}
	s.Hosts = append([]string{}, slices.DeleteFunc(distinct(s.Hosts), func(host string) bool { return host == "" })...)
	if len(s.Addresses) == 0 {
		s.Problems = append(s.Problems, desired.Causef(names.AddressPending, "the load balancer has no address"))
	}
	if s.ReadyVMs == 0 {
		s.Problems = append(s.Problems, desired.Causef(names.NoEndpoints, "the load balancer has no ready endpoint"))
	}
	return s
}

// missing says where the controller's reports of refused and degraded Services are incomplete.
func (in Inventory) missing(namespace string) []string {
	unseen := []string{}
	var unreported []string
	for _, row := range in.Fleet.Tenants {
		switch services := row.Services; {
		case namespace != "" && !strings.HasPrefix(row.ID, namespace+"/"):
		case row.Stale || services == nil:
			unreported = append(unreported, row.ID)
		case services.Omitted > 0:
			unseen = append(unseen, fmt.Sprintf("%d more Services of %s, which did not fit in the controller's report", services.Omitted, row.ID))
		}
	}
	if len(unreported) > 0 {
		unseen = append(unseen, fmt.Sprintf("refused and degraded Services of %s, on which there is no current report; see `kvfleet status`", text.List(unreported, 5)))
	} else if in.Fleet.AnyShardTroubled() {
		unseen = append(unseen, "refused and degraded Services of the shards that have no current report; see `kvfleet status`")
	}
	return unseen
}

func distinct(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
