package sliceplan

import (
	"encoding/json"
	"maps"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
)

// No change of policy takes a twin's last endpoints, since a mistyped label or range looks the same as
// a meant one. Such a twin goes on under the former settings until the new ones give it an endpoint.

// vmSettings are the parts of a policy that choose endpoints. Their JSON is stored on slices.
type vmSettings struct {
	Labels  map[string]string `json:"labels,omitempty"`
	Network string            `json:"network,omitempty"`
	CIDRs   []netip.Prefix    `json:"cidrs,omitempty"`
}

func defaultVMLabels(t desired.Tenant) map[string]string {
	return map[string]string{names.ClusterLabel: t.ID.Name}
}

// storedSettings returns the tenant's vmSettings as they are stored: not at all if they are the defaults.
func storedSettings(t desired.Tenant) string {
	settings := vmSettings{Network: t.Policy.VMs.Network, CIDRs: t.Policy.VMs.CIDRs}
	if !maps.Equal(t.Policy.VMs.Labels, defaultVMLabels(t)) {
		settings.Labels = t.Policy.VMs.Labels
	} else if settings.Network == "" && len(settings.CIDRs) == 0 {
		return ""
	}
	data, _ := json.Marshal(settings) // it holds only strings
	return string(data)
}

// under returns the view as it would be with the stored settings, if they can be read.
func under(v desired.View, stored string) (former desired.View, readable bool) {
	var settings vmSettings
	if stored != "" && json.Unmarshal([]byte(stored), &settings) != nil {
		return v, false
	}
	if len(settings.Labels) == 0 {
		settings.Labels = defaultVMLabels(v.Tenant)
	}
	v.Policy = new(*v.Policy)
	vms := &v.Policy.VMs
	vms.Labels, vms.Network, vms.CIDRs = settings.Labels, settings.Network, settings.CIDRs
	return v, true
}

// planFamily has choose pick the endpoints. If it finds none and policy has changed, it picks again under
// the former settings, among the written VMs that only the change rules out and no other tenant owns.
func planFamily(
	v desired.View, family corev1.IPFamily, written []*discoveryv1.EndpointSlice, choose func(*endpointSet),
) FamilyPlan {
	set, current := newEndpointSet(v, family, written), storedSettings(v.Tenant)
	choose(set)
	plan := set.result()
	plan.annotations.settings = current
	if len(set.chosen) > 0 || len(set.written) == 0 || set.stored.settings == current {
		return plan
	}
	former, readable := under(v, set.stored.settings)
	if !readable {
		return plan
	}
	kept := newEndpointSet(former, family, written)
	choose(kept)
	maps.DeleteFunc(kept.chosen, func(name string, c *choice) bool {
		last, owned := set.written[name], v.Owns(c.vmi.Key, c.vmi.Labels)
		ruledOut := !owned || !v.AllowsVMAddress(last.Address) || v.Policy.VMs.Network != former.Policy.VMs.Network
		neighbours := !owned && v.OwnedByNeighbour(c.vmi.Labels)
		return last.UID != c.UID || !ruledOut || neighbours
	})
	if len(kept.chosen) == 0 {
		return plan
	}
	plan = kept.result()
	plan.annotations.settings, plan.PolicyNotApplied = set.stored.settings, true
	return plan
}
