// Package servicelist answers `kvfleet services`: it lists the fleet's load balancers from the infra cluster
// alone. Scripts read the JSON of its types, so fields may be added but not changed.
package servicelist

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// List is the answer of `kvfleet services`.
type List struct {
	Services []Summary `json:"services"`
	// Unseen says what may be missing from Services.
	Unseen []string `json:"unseen"`
}

// Filter narrows a List. The zero Filter keeps everything.
type Filter struct {
	// Tenant keeps one tenant or, if it has no name, those whose Cluster or Secret is in its namespace.
	Tenant   tenant.ID
	Host     string
	Problems bool
}

func (f Filter) keepsTenant(id string) bool {
	switch {
	case f.Tenant.Namespace == "":
		return true
	case f.Tenant.Name == "":
		return strings.HasPrefix(id, f.Tenant.Namespace+"/")
	default:
		return id == f.Tenant.String()
	}
}

func (f Filter) keeps(s Summary) bool {
	onHost := f.Host == "" || slices.Contains(s.allHosts, f.Host)
	if !onHost || !f.keepsTenant(s.Tenant) {
		return false
	}
	if f.Problems {
		return len(s.Problems) > 0
	}
	return s.Twin != ""
}

// Inventory is what a List is made from.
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
	onlyUnmarked := marks[""] && len(marks) == 1
	return marks[in.Instance] || onlyUnmarked
}

// List sorts the Services by tenant and name.
func (in Inventory) List(filter Filter) List {
	list := List{Services: []Summary{}, Unseen: in.unseen(filter)}
	isOtherHost := func(host string) bool { return host != filter.Host }
	for _, s := range in.summaries() {
		if filter.keeps(s) {
			s.OnlyHost = filter.Host != "" && !slices.ContainsFunc(s.Hosts, isOtherHost)
			list.Services = append(list.Services, s)
		}
	}
	slices.SortFunc(list.Services, func(a, b Summary) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Twin, b.Twin))
	})
	return list
}

// summaries returns one for each twin, and then one for each reported Service that has no twin.
func (in Inventory) summaries() (all []Summary) {
	slicesOf := map[client.ObjectKey][]*discoveryv1.EndpointSlice{}
	for i, slice := range in.Slices {
		twin := client.ObjectKey{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
		slicesOf[twin] = append(slicesOf[twin], &in.Slices[i])
	}
	reports, servedNamespaces := map[tenant.ID]fleetstatus.Tenant{}, map[string]bool{}
	for _, report := range in.Fleet.Tenants {
		if id, err := tenant.ParseID(report.ID); err == nil {
			infraID := in.InfraIDOf(id)
			reports[infraID], servedNamespaces[infraID.Namespace] = report, true
		}
	}

	withTwin := map[*status.Service]bool{}
	for _, twin := range in.Twins {
		// A twin with no mark is cloud-provider-kubevirt's. It counts unless the fleet serves only other namespaces.
		mark := twin.Labels[names.InstanceLabel]
		mayServe := len(in.Fleet.Tenants) == 0 || servedNamespaces[twin.Namespace]
		toBeAdopted := mark == "" && mayServe
		if mark != in.Instance && !toBeAdopted {
			continue
		}
		s := summarize(twin, slicesOf[client.ObjectKeyFromObject(twin)])
		origin, _ := names.OriginOf(twin)
		if report, found := reports[origin.InfraID]; found {
			if mark == "" {
				s.Tenant = report.ID
			}
			published := report.Services.Find(s.Service, twin.Name)
			withTwin[published] = true
			s.addReport(report, published)
		}
		all = append(all, s)
	}
	for _, report := range in.Fleet.Tenants {
		if report.Services == nil {
			continue
		}
		for i := range report.Services.Items {
			if published := &report.Services.Items[i]; !withTwin[published] {
				s := Summary{Tenant: report.ID, Service: published.Name}
				s.Addresses, s.Hosts, s.Problems = []string{}, []string{}, []desired.Cause{}
				s.addReport(report, published)
				all = append(all, s)
			}
		}
	}
	return all
}

// unseen says where the controller's reports of refused and degraded Services are incomplete.
func (in Inventory) unseen(filter Filter) []string {
	unseen := []string{}
	var unreported []string
	for _, report := range in.Fleet.Tenants {
		if !filter.keepsTenant(report.ID) || report.Leaving() {
			continue
		}
		if report.Stale || report.Services == nil {
			unreported = append(unreported, report.ID)
		} else if report.Services.Omitted > 0 {
			unseen = append(unseen, fmt.Sprintf("%d more Services of %s, which did not fit in its report",
				report.Services.Omitted, report.ID))
		}
	}
	const noReport = "refused and degraded Services of %s no current report; see `kvfleet status`"
	switch {
	case len(unreported) > 0:
		unseen = append(unseen, fmt.Sprintf(noReport, text.List(unreported, 5)+", on which there is"))
	case in.Fleet.AnyShardTroubled():
		unseen = append(unseen, fmt.Sprintf(noReport, "the shards that have"))
	}
	return unseen
}
