package service

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
)

// statusPatch is a strategic merge patch. It is spelled out because the cache has only kvfleet's conditions,
// so a patch computed from it would remove those of other controllers.
type statusPatch struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Status struct {
		LoadBalancer struct {
			Ingress []corev1.LoadBalancerIngress `json:"ingress"`
		} `json:"loadBalancer"`
		Conditions []conditionPatch `json:"conditions,omitempty"`
	} `json:"status"`
}

type conditionPatch struct {
	*metav1.Condition
	Type      string `json:"type"`
	Directive string `json:"$patch,omitempty"`
}

// patchStatus writes kvfleet's parts of the status if they differ, unless the Service has changed since it was read.
func patchStatus(
	ctx context.Context, w *controller.Work, entry store.Entry[model.Service], want corev1.ServiceStatus,
) error {
	service := entry.Value
	have := servicestatus.Current(service)
	if equality.Semantic.DeepEqual(have, want) {
		return nil
	}
	var patch statusPatch
	patch.Metadata.ResourceVersion = entry.Version
	patch.Status.LoadBalancer.Ingress = want.LoadBalancer.Ingress
	state := []byte(want.LoadBalancer.String()) // without the times, which differ in each repeat of the write
	for _, c := range want.Conditions {
		patch.Status.Conditions = append(patch.Status.Conditions, conditionPatch{Condition: &c, Type: c.Type})
		state = fmt.Append(state, c.Type, c.Reason, c.Message, c.ObservedGeneration)
	}
	for _, c := range service.Conditions {
		if meta.FindStatusCondition(want.Conditions, c.Type) == nil {
			patch.Status.Conditions = append(patch.Status.Conditions, conditionPatch{Type: c.Type, Directive: "delete"})
		}
	}
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ctx = w.Describe(ctx, func() []diff.Difference { return diff.OfStatus(service.Key.Name, have, want) })
	return w.Write(string(service.UID)+"/status", state, func() error {
		return w.PatchService(ctx, w.ToTenant.PatchStatus, entry, data)
	})
}
