package desired

import (
	"encoding/json"
	"maps"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// No change of policy takes a twin's last endpoints, since a mistyped label or range looks the same as
// a meant one. Such a twin goes on under the former settings until the new ones give it an endpoint.

// vmSettings are the parts of a policy that choose endpoints. Their JSON is stored on slices.
type vmSettings struct {
	Labels  map[string]string `json:"labels,omitempty"`
	Network string            `json:"network,omitempty"`
	CIDRs   []netip.Prefix    `json:"cidrs,omitempty"`
}

func (t Tenant) defaultVMLabels() map[string]string {
	return map[string]string{names.ClusterLabel: t.ID.Name}
}

// storedSettings returns the tenant's vmSettings as they are stored: not at all if they are the defaults.
func (t Tenant) storedSettings() string {
	settings := vmSettings{Network: t.Policy.VMs.Network, CIDRs: t.Policy.VMs.CIDRs}
	if !maps.Equal(t.Policy.VMs.Labels, t.defaultVMLabels()) {
		settings.Labels = t.Policy.VMs.Labels
	} else if settings.Network == "" && len(settings.CIDRs) == 0 {
		return ""
	}
	data, _ := json.Marshal(settings) // it holds only strings
	return string(data)
}

// under returns the view as it would be with the stored settings, if they can be read.
func (v View) under(stored string) (former View, readable bool) {
	var settings vmSettings
	if stored != "" && json.Unmarshal([]byte(stored), &settings) != nil {
		return v, false
	}
	if len(settings.Labels) == 0 {
		settings.Labels = v.defaultVMLabels()
	}
	v.Policy = new(*v.Policy)
	v.Policy.VMs.Labels, v.Policy.VMs.Network, v.Policy.VMs.CIDRs = settings.Labels, settings.Network, settings.CIDRs
	return v, true
}

// planFamily has choose pick the endpoints. If it finds none and policy has changed, it picks again under
// the former settings, among the written VMs that only the change rules out and no other tenant owns.
func (v View) planFamily(family corev1.IPFamily, written []*discoveryv1.EndpointSlice, choose func(*endpointSet)) FamilyPlan {
	set, current := newEndpointSet(v, family, written), v.storedSettings()
	choose(set)
	plan := set.result()
	plan.settings = current
	if len(set.chosen) > 0 || len(set.written) == 0 || set.settings == current {
		return plan
	}
	former, readable := v.under(set.settings)
	if !readable {
		return plan
	}
	kept := newEndpointSet(former, family, written)
	choose(kept)
	maps.DeleteFunc(kept.chosen, func(name string, c choice) bool {
		last, owned := set.written[name], v.Owns(c.vmi.Key, c.vmi.Labels)
		ruledOut := !owned || !v.allows(last.Address) || v.Policy.VMs.Network != former.Policy.VMs.Network
		return last.UID != c.UID || !ruledOut || !owned && v.neighbourOwns(c.vmi.Labels)
	})
	if len(kept.chosen) == 0 {
		return plan
	}
	plan = kept.result()
	plan.settings, plan.PolicyNotApplied = set.settings, true
	return plan
}

func (t Tenant) neighbourOwns(labels map[string]string) bool {
	return t.NeighbourOwns != nil && t.NeighbourOwns(labels)
}

// keepsFormerSelector reports whether the twin's selector finds VMs where policy would find none.
func (v View) keepsFormerSelector() bool {
	if !v.Twins || v.Twin == nil || len(v.Twin.Spec.Selector) == 0 {
		return false
	}
	have, want := v.Twin.Spec.Selector, v.Policy.VMs.Labels
	switch v.wantedBackends() {
	case policy.External:
		return false
	case policy.BySelector:
		want = v.WorkerSelector()
	}
	return !maps.Equal(have, want) && !v.hasMachine(want) && v.HasTwin() && v.Inventory.AnyMachine(func(labels map[string]string) bool {
		return matches(have, labels) && (matches(v.Policy.VMs.Labels, labels) || !v.neighbourOwns(labels))
	})
}

func formerEndpoints() Cause {
	return Causef(names.PolicyNotApplied, "the operator's settings for the cluster's VMs would leave the load balancer no endpoint, so it keeps the VMs that it had")
}
