package controller

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
)

// reconcileNode initialises a tenant Node, keeps it in step with its VM, or deletes it.
func (p *pass) reconcileNode() (time.Duration, error) {
	if p.session == nil {
		return 0, nil
	}
	row := p.session.conn.Nodes.Row(p.request.NamespacedName)
	if row.Value == nil {
		p.session.nodes.forget(p.request.Name)
		return 0, nil
	}
	if behind := row.Behind(); behind > 0 {
		return behind, nil
	}
	node := row.Value
	note, _ := p.session.nodes.get(node.Name)
	plan := desired.Node(p.tenant.Tenant, node, note.answered)
	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, ResourceVersion: row.Version}}
	if plan.Delete {
		return p.deleteNode(node, object)
	}
	err := p.patchNode(node, &plan.Node, object)
	if noteOutcome(p.session.conn.Nodes, p.request.NamespacedName, row.Version, object, err); err != nil {
		return 0, err
	}
	p.session.nodes.set(node.Name, nodeNote{answered: plan.IPs, told: plan.Problem.Reason})
	if plan.Problem.Exists() && plan.Problem.Reason != note.told {
		about := corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
		return 0, p.toTenant.Event(p.ctx, about, corev1.EventTypeWarning, plan.Problem.Reason, plan.Problem.Message)
	}
	return 0, nil
}

// deleteNode deletes a Node once a live read finds neither a VMI nor a VirtualMachine for it.
func (p *pass) deleteNode(node *model.Node, object *corev1.Node) (time.Duration, error) {
	p.toInfra.Attempts++ // a tenant can cause these reads, so they count against its rate
	machines, err := infra.LiveMachines(p.ctx, p.Client, p.infraID.Namespace, node.ProviderVM())
	if err != nil || len(machines) > 0 {
		return time.Second, err // the cache is behind
	}
	err = p.toTenant.DeleteUnchanged(p.ctx, object)
	noteOutcome(p.session.conn.Nodes, p.request.NamespacedName, object.ResourceVersion, object, err)
	return 0, err
}

// nodePatch is a JSON merge patch: a strategic one would merge the addresses by their type.
type nodePatch struct {
	Metadata metadataPatch `json:"metadata"`
	Spec     struct {
		ProviderID string          `json:"providerID,omitempty"`
		Taints     *[]corev1.Taint `json:"taints,omitempty"`
	} `json:"spec,omitzero"`
	Status struct {
		Addresses []corev1.NodeAddress `json:"addresses"`
	} `json:"status,omitzero"`
}

// patchNode writes the addresses first, so that a Node has them by the time its taint goes.
func (p *pass) patchNode(node, want *model.Node, object *corev1.Node) error {
	raw := func(patch nodePatch) client.Patch {
		patch.Metadata.ResourceVersion = object.ResourceVersion
		data, _ := json.Marshal(patch) // it holds only strings and times
		return client.RawPatch(types.MergePatchType, data)
	}
	if !slices.Equal(node.Addresses, want.Addresses) {
		var patch nodePatch
		patch.Status.Addresses = want.Addresses
		if err := p.toTenant.PatchStatus(p.ctx, object, raw(patch)); err != nil {
			return err
		}
	}
	var patch nodePatch
	patch.Metadata.Labels = labelPatch(node.Labels, want.Labels)
	if want.ProviderID != node.ProviderID {
		patch.Spec.ProviderID = want.ProviderID
	}
	if !equality.Semantic.DeepEqual(node.Taints, want.Taints) {
		patch.Spec.Taints = &want.Taints
	}
	if len(patch.Metadata.Labels) == 0 && patch.Spec.ProviderID == "" && patch.Spec.Taints == nil {
		return nil
	}
	return p.toTenant.Patch(p.ctx, object, raw(patch))
}

// labelPatch has nil for each label to remove.
func labelPatch(have, want map[string]string) map[string]*string {
	patch := map[string]*string{}
	for key := range have {
		if _, kept := want[key]; !kept {
			patch[key] = nil
		}
	}
	for key, value := range want {
		if old, had := have[key]; !had || old != value {
			patch[key] = &value
		}
	}
	return patch
}
