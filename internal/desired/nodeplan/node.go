// Package nodeplan decides what a tenant's Node should be, as Kubernetes' cloud node controller and cloud node
// life cycle controller would.
package nodeplan

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Plan is what a tenant Node should be.
type Plan struct {
	Node model.Node
	// IPs are the VM's addresses, with the tenant's primary family first. Once the plan is carried out, the caller
	// passes them to the next call of Compute.
	IPs []netip.Addr
	// Delete says that the Node's VM, which is Node.NotedVM(), was here and is in no cache any more. A live read
	// must confirm that before the Node is deleted.
	Delete bool
	// Problem is why the Node cannot be initialised, or cannot get its addresses.
	Problem desired.Cause
}

// Compute plans a Node. previousIPs are the IPs of the last plan that was carried out, or nil if there was none
// since kvfleet started.
func Compute(t desired.Tenant, node *model.Node, previousIPs []netip.Addr) Plan {
	plan := Plan{Node: *node, IPs: previousIPs}
	plan.Node.Labels = map[string]string{}
	maps.Copy(plan.Node.Labels, node.Labels)
	if !t.Policy.Nodes.Enabled {
		return plan
	}
	if isReady(node) {
		plan.removeTaint(names.ShutdownTaint)
	}

	vmi := t.VMIOf(node.Name)
	if vmi == nil {
		plan.withoutVMI(t)
		return plan
	}
	plan.noteVM(t, vmi.Key.Name)
	switch {
	case vmi.Unreadable:
		// Whether the VM runs is unknown.
	case vmi.Running:
		plan.followRunning(t, vmi)
	default:
		plan.markShutDown()
	}
	return plan
}

func isReady(node *model.Node) bool { return node.Ready == corev1.ConditionTrue }

// withoutVMI plans a Node whose VM is stopped, deleted, or not in this infra cluster.
func (p *Plan) withoutVMI(t desired.Tenant) {
	for _, name := range append(p.Node.VMNames(), notedVM(t, &p.Node)) {
		vm := t.Inventory.VM(name)
		if vm != nil && t.Owns(vm.Key, vm.Labels) {
			p.noteVM(t, name)
			p.markShutDown()
			return
		}
	}
	p.Delete = !isReady(&p.Node) && vmWasDeleted(t, &p.Node)
	if !p.Delete && p.Node.Tainted(names.UninitializedTaint) {
		p.Problem = desired.NoVM(p.Node.Name)
	}
}

// markShutDown taints the Node of a VM that does not run.
func (p *Plan) markShutDown() {
	if isReady(&p.Node) || p.Node.Tainted(names.ShutdownTaint) {
		return
	}
	taint := corev1.Taint{Key: names.ShutdownTaint, Effect: corev1.TaintEffectNoSchedule}
	p.Node.Taints = append(slices.Clone(p.Node.Taints), taint)
}

// followRunning plans the Node of a running VMI.
func (p *Plan) followRunning(t desired.Tenant, vmi *model.VMI) {
	// The Node may need a pod, such as its network plugin, before it can become ready.
	p.removeTaint(names.ShutdownTaint)

	hostLabels, hostKnown := t.Inventory.HostLabels(vmi.Host)
	if hostKnown {
		p.syncLabels(t.Policy.Nodes.HostLabels, hostLabels)
	}
	p.syncLabels(t.Policy.Nodes.VMILabels, vmi.Labels)

	p.Problem = p.planAddresses(t, vmi)
	if p.Node.Tainted(names.UninitializedTaint) && !p.Problem.Exists() {
		p.initialize(t, vmi, hostLabels)
	}
}

func (p *Plan) initialize(t desired.Tenant, vmi *model.VMI, hostLabels map[string]string) {
	if p.Node.ProviderID == "" {
		p.Node.ProviderID = names.ProviderIDPrefix + vmi.Key.Name
	}
	p.setLabels(vmi.InstanceType, corev1.LabelInstanceTypeStable, corev1.LabelInstanceType)
	if t.Policy.Nodes.ZoneAndRegion {
		zone, region := hostLabels[corev1.LabelTopologyZone], hostLabels[corev1.LabelTopologyRegion]
		p.setLabels(zone, corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone)
		p.setLabels(region, corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaRegion)
	}
	p.removeTaint(names.UninitializedTaint)
}

// syncLabels copies the labels with these keys from source, and removes those that source lacks.
func (p *Plan) syncLabels(keys []string, source map[string]string) {
	for _, key := range keys {
		delete(p.Node.Labels, key)
	}
	maps.Copy(p.Node.Labels, model.Pick(source, keys))
}

// setLabels sets each key to value, unless value is empty or is not allowed in a label.
func (p *Plan) setLabels(value string, keys ...string) {
	if value == "" || len(validation.IsValidLabelValue(value)) > 0 {
		return
	}
	for _, key := range keys {
		p.Node.Labels[key] = value
	}
}

func (p *Plan) removeTaint(key string) {
	p.Node.Taints = slices.DeleteFunc(slices.Clone(p.Node.Taints), func(t corev1.Taint) bool { return t.Key == key })
}
