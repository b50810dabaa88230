// Package nodeplan decides what a tenant's Node should be.
package nodeplan

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/location"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Plan is what a tenant Node should be.
type Plan struct {
	Node model.Node
	// IPs are the VM's addresses. They come back as `answered` once the plan is carried out.
	IPs []netip.Addr
	// Delete says that the caches know of no VM for the Node. A live read must confirm it.
	Delete bool
	// AwaitsVMs says that the Node is only spared because its tenant has no VM here.
	AwaitsVMs bool
	Problem   desired.Cause
}

// Compute plans a Node as Kubernetes' cloud node controllers would. Some kubelets write addresses too,
// so those are set in answer to a change of the VM: answered is what the last plan's IPs were.
func Compute(t desired.Tenant, node *model.Node, answered []netip.Addr) Plan {
	plan := Plan{Node: *node, IPs: answered}
	plan.Node.Labels = map[string]string{}
	maps.Copy(plan.Node.Labels, node.Labels)
	if !t.Policy.Nodes.Enabled {
		return plan
	}
	ready := node.Ready == corev1.ConditionTrue
	if ready {
		plan.untaint(names.ShutdownTaint)
	}

	vmi := t.VMIOf(node.Name)
	switch {
	case vmi != nil && vmi.Unreadable:
	case vmi != nil && vmi.Running:
		plan.follow(t, vmi)
	case vmi != nil || hasStoppedVM(t, node):
		if !ready && !node.Tainted(names.ShutdownTaint) {
			plan.Node.Taints = append(slices.Clone(node.Taints), corev1.Taint{Key: names.ShutdownTaint, Effect: corev1.TaintEffectNoSchedule})
		}
	default:
		// A VM of that name that lacks the tenant's labels is a mistake in the settings, not a deletion.
		name := node.ProviderVM()
		plan.Delete = !ready && len(validation.IsDNS1123Subdomain(name)) == 0 && t.Inventory.VMI(name) == nil && t.Inventory.VM(name) == nil
		if plan.Delete && t.NoVMs().Exists() {
			plan.Delete, plan.AwaitsVMs = false, true
		}
		if !plan.Delete && node.Tainted(names.UninitializedTaint) {
			plan.Problem = desired.NoVM(node.Name)
		}
	}
	return plan
}

func hasStoppedVM(t desired.Tenant, node *model.Node) bool {
	return slices.ContainsFunc(node.VMNames(), func(name string) bool {
		vm := t.Inventory.VM(name)
		return vm != nil && t.Owns(vm.Key, vm.Labels)
	})
}

func (p *Plan) follow(t desired.Tenant, vmi *model.VMI) {
	hostLabels, hostKnown := t.Inventory.HostLabels(vmi.Host)
	if hostKnown {
		p.syncLabels(t.Policy.Nodes.HostLabels, hostLabels)
	}
	p.syncLabels(t.Policy.Nodes.VMILabels, vmi.Labels)

	uninitialized := p.Node.Tainted(names.UninitializedTaint)
	var ips []netip.Addr
	if ips, p.Problem = nodeIPs(t, &p.Node, vmi); len(ips) > 0 {
		p.setAddresses(ips, uninitialized)
	}
	if !uninitialized || p.Problem.Exists() {
		return
	}
	if p.Node.ProviderID == "" {
		p.Node.ProviderID = names.ProviderIDPrefix + vmi.Key.Name
	}
	p.label(vmi.InstanceType, corev1.LabelInstanceTypeStable, corev1.LabelInstanceType)
	if t.Policy.Nodes.ZoneAndRegion {
		p.label(hostLabels[corev1.LabelTopologyZone], corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone)
		p.label(hostLabels[corev1.LabelTopologyRegion], corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaRegion)
	}
	p.untaint(names.UninitializedTaint)
}

// nodeIPs returns the VM's address in each family, or in those of the addresses that the kubelet was
// given. It is the address that endpoints have, unless the kubelet's is on another declared network.
func nodeIPs(t desired.Tenant, node *model.Node, vmi *model.VMI) (ips []netip.Addr, problem desired.Cause) {
	provided := node.Provided()
	for _, ip := range provided {
		if ip, problem = honour(t, node, vmi, ip); !ip.IsValid() {
			return nil, problem
		}
		if !slices.Contains(ips, ip) {
			ips = append(ips, ip)
		}
	}
	if len(provided) > 0 {
		return ips, desired.Cause{}
	}
	for _, family := range familiesOf(node) {
		if at, why := locateNode(t, node, vmi, family); at.Exists() {
			ips = append(ips, at.Address)
		} else if why.Reason != names.VMHasNoAddress {
			problem = why
		}
	}
	if len(ips) > 0 {
		return ips, desired.Cause{}
	}
	return nil, problem
}

// locateNode lets an initialised Node keep its own address while the VMI shows none.
func locateNode(t desired.Tenant, node *model.Node, vmi *model.VMI, family corev1.IPFamily) (location.Location, desired.Cause) {
	var last location.Location
	if !node.Tainted(names.UninitializedTaint) {
		last.Address = node.InternalIP(family)
	}
	return location.Locate(t, vmi, family, node, last)
}

// honour returns the Node's address for one that its kubelet was given, or why there is none.
func honour(t desired.Tenant, node *model.Node, vmi *model.VMI, provided netip.Addr) (netip.Addr, desired.Cause) {
	network := vmi.Network(t.Policy.VMs.Network)
	for i := range vmi.Networks {
		other := &vmi.Networks[i]
		if other != network && (other.Has(provided) || other.BehindPod && t.Inventory.LauncherHas(vmi, provided)) {
			return provided, desired.Cause{}
		}
	}
	at, why := locateNode(t, node, vmi, model.FamilyOf(provided))
	switch {
	case network == nil:
	case at.Address == provided, network.Has(provided), network.IsInner(provided):
		return at.Address, why
	// Behind a Pod, the address that the kubelet was given at boot is gone after the first migration.
	// With a second network it may instead be one that has blinked out of the status.
	case network.BehindPod && at.Exists() && !node.Tainted(names.UninitializedTaint) && len(vmi.Networks) == 1:
		return at.Address, why
	}
	return netip.Addr{}, desired.Causef(names.ProvidedIPMismatch, "the kubelet's --node-ip %s is not an address of VM %s", provided, vmi.Key.Name)
}

// familiesOf keeps the Node's primary family first.
func familiesOf(node *model.Node) []corev1.IPFamily {
	if i := slices.IndexFunc(node.Addresses, isInternal); i >= 0 && strings.Contains(node.Addresses[i].Address, ":") {
		return []corev1.IPFamily{corev1.IPv6Protocol, corev1.IPv4Protocol}
	}
	return []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
}

func isInternal(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }

func (p *Plan) setAddresses(ips []netip.Addr, uninitialized bool) {
	ips, answered := slices.Clone(ips), p.IPs
	addresses := make([]corev1.NodeAddress, len(ips))
	for i, ip := range ips {
		addresses[i] = corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip.String()}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	p.IPs = ips
	// At first sight there is no change to answer, unless the VM moved while nobody watched.
	inStep := slices.Equal(ips, answered) || answered == nil && slices.Contains(p.Node.Addresses, addresses[0])
	if uninitialized || !inStep {
		p.Node.Addresses = slices.Concat(addresses, slices.DeleteFunc(slices.Clone(p.Node.Addresses), isInternal))
	}
}

func (p *Plan) syncLabels(keys []string, source map[string]string) {
	for _, key := range keys {
		delete(p.Node.Labels, key)
	}
	maps.Copy(p.Node.Labels, model.Pick(source, keys))
}

func (p *Plan) label(value string, keys ...string) {
	if value != "" && len(validation.IsValidLabelValue(value)) == 0 {
		for _, key := range keys {
			p.Node.Labels[key] = value
		}
	}
}

func (p *Plan) untaint(key string) {
	p.Node.Taints = slices.DeleteFunc(slices.Clone(p.Node.Taints), func(t corev1.Taint) bool { return t.Key == key })
}
