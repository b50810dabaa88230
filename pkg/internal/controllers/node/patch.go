package node

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/diff"
	"github.com/kvfleet/kvfleet/pkg/internal/engine"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
)

// nodePatch is a JSON merge patch: a strategic one would merge the addresses by their type.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Labels          map[string]*string `json:"labels,omitempty"`
	} `json:"metadata"`
	Spec struct {
		ProviderID string          `json:"providerID,omitempty"`
		Taints     *[]corev1.Taint `json:"taints,omitempty"`
	} `json:"spec,omitzero"`
	Status struct {
		Addresses []corev1.NodeAddress `json:"addresses"`
	} `json:"status,omitzero"`
}

// patchNode writes the addresses first, so that a Node has them by the time its taint goes.
func patchNode(ctx context.Context, w *engine.Work, node, want *model.Node, object *corev1.Node) error {
	ctx = w.Describe(ctx, func() []diff.Difference {
		return diff.Compare("Node/"+node.Name, diff.NodeFields(node), diff.NodeFields(want))
	})
	write := func(part string, patch nodePatch, send func(context.Context, client.Object, client.Patch) error) error {
		state, _ := json.Marshal(patch) // it holds only strings and times
		patch.Metadata.ResourceVersion = object.ResourceVersion
		data, _ := json.Marshal(patch)
		return w.Write(string(node.UID)+part, state, func() error { return send(ctx, object, client.RawPatch(types.MergePatchType, data)) })
	}
	if !slices.Equal(node.Addresses, want.Addresses) {
		var patch nodePatch
		patch.Status.Addresses = want.Addresses
		if err := write("/status", patch, w.ToTenant.PatchStatus); err != nil {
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
	return write("", patch, w.ToTenant.Patch)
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
