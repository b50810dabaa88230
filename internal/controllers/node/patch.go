package node

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

type patchFunc func(context.Context, client.Object, client.Patch) error

// patchNode writes the addresses first, so that a Node has them by the time its taint goes. It sends JSON
// merge patches, because a strategic one would merge the addresses by their type. object receives each answer.
func patchNode(ctx context.Context, w *controller.Work, node, want *model.Node, object *corev1.Node) error {
	ctx = w.Describe(ctx, func() []diff.Difference {
		return diff.Compare("Node/"+node.Name, diff.NodeFields(node), diff.NodeFields(want))
	})
	write := func(part string, before, after *corev1.Node, send patchFunc) error {
		state, _ := client.MergeFrom(before).Data(after) // they hold only strings and times
		after.ResourceVersion = object.ResourceVersion
		data, _ := client.MergeFrom(before).Data(after)
		return w.Write(string(node.UID)+part, state, func() error {
			return send(ctx, object, client.RawPatch(types.MergePatchType, data))
		})
	}
	if !slices.Equal(node.Addresses, want.Addresses) {
		withAddresses := &corev1.Node{Status: corev1.NodeStatus{Addresses: want.Addresses}}
		if err := write("/status", &corev1.Node{}, withAddresses, w.ToTenant.PatchStatus); err != nil {
			return err
		}
	}
	before, after := labelsAndSpec(node), labelsAndSpec(want)
	if equality.Semantic.DeepEqual(before, after) {
		return nil
	}
	return write("", before, after, w.ToTenant.Patch)
}

func labelsAndSpec(node *model.Node) *corev1.Node {
	// The cache has only some of a Node's labels, and a patch to an empty map would remove them all.
	labels := map[string]string{"": "stands for the others"}
	maps.Copy(labels, node.Labels)
	annotations := map[string]string{"": "stands for the others", names.VMAnnotation: node.VMNote}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: annotations},
		Spec:       corev1.NodeSpec{ProviderID: node.ProviderID, Taints: node.Taints},
	}
}
