package nodeplan

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
)

// A tenant can have VMs in several infra clusters, each with a kvfleet of its own. So a VM that is not here may be
// elsewhere, and a Node is deleted only if it carries a note that its VM once was here.

// VMNote returns the value of the annotation names.VMAnnotation for a VM of the tenant: the VM's name, and a
// digest that differs for each infra cluster and namespace without naming them to the tenant.
func VMNote(t desired.Tenant, vmName string) string {
	const digestBytes = 8
	digest := sha256.Sum256([]byte(strings.Join([]string{t.InfraCluster, t.Policy.VMs.Namespace, vmName}, "/")))
	return vmName + model.VMNoteSeparator + hex.EncodeToString(digest[:digestBytes])
}

// noteVM notes on the Node that it was matched to this VM.
func (p *Plan) noteVM(t desired.Tenant, vmName string) {
	if providerIDAllows(&p.Node, vmName) {
		p.Node.VMNote = VMNote(t, vmName)
	}
}

// providerIDAllows reports whether the Node may belong to the VM. One whose providerID names another machine can
// still match a VM here by its host name, and must not be deleted with that VM.
func providerIDAllows(node *model.Node, vmName string) bool {
	return node.ProviderID == "" || node.ProviderVM() == vmName
}

// notedVM returns the name of the VM that the Node's note says was here, or "".
func notedVM(t desired.Tenant, node *model.Node) string {
	name := node.NotedVM()
	if node.VMNote != VMNote(t, name) || !providerIDAllows(node, name) {
		return ""
	}
	return name
}

// vmWasDeleted reports whether the Node's VM was here, and the caches no longer have it. A VM of that name that
// lacks the tenant's labels points to a mistake in the settings, so it counts as still there.
func vmWasDeleted(t desired.Tenant, node *model.Node) bool {
	name := notedVM(t, node)
	return name != "" && t.Inventory.VMI(name) == nil && t.Inventory.VM(name) == nil
}
