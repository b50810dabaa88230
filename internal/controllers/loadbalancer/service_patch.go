package loadbalancer

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/diff"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// serviceWriter writes to one tenant Service. Each patch holds only at the version last seen.
type serviceWriter struct {
	work    *engine.Work
	service *model.Service
	version string
}

func (s *serviceWriter) setFinalizer(ctx context.Context, wanted bool) error {
	if s.service.HasFinalizer == wanted {
		return nil
	}
	ctx = s.work.Describe(ctx, func() []diff.Difference { return diff.OfFinalizer(s.service.Key.Name, wanted) })
	patch := servicePatch{Metadata: metadataPatch{Finalizers: []string{names.Finalizer}}}
	if !wanted {
		patch.Metadata = metadataPatch{DeleteFinalizers: []string{names.Finalizer}}
	}
	return s.work.Write(string(s.service.UID)+"/finalizer", fmt.Append(nil, wanted), func() error { return s.patch(ctx, patch) })
}

func (s *serviceWriter) setStatus(ctx context.Context, want corev1.ServiceStatus) error {
	if equality.Semantic.DeepEqual(servicestatus.Current(s.service), want) {
		return nil
	}
	ctx = s.work.Describe(ctx, func() []diff.Difference {
		return diff.OfStatus(s.service.Key.Name, servicestatus.Current(s.service), want)
	})
	status, state := &statusPatch{}, []byte(want.LoadBalancer.String())
	status.LoadBalancer.Ingress = want.LoadBalancer.Ingress
	for _, c := range want.Conditions {
		status.Conditions = append(status.Conditions, conditionPatch{Condition: &c, Type: c.Type})
		state = fmt.Append(state, c.Type, c.Reason, c.Message, c.ObservedGeneration)
	}
	for _, c := range s.service.Conditions {
		if meta.FindStatusCondition(want.Conditions, c.Type) == nil {
			status.Conditions = append(status.Conditions, conditionPatch{Type: c.Type, Directive: "delete"})
		}
	}
	return s.work.Write(string(s.service.UID)+"/status", state, func() error { return s.patch(ctx, servicePatch{Status: status}) })
}

func (s *serviceWriter) patch(ctx context.Context, patch servicePatch) error {
	patch.Metadata.ResourceVersion = s.version
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	send := s.work.ToTenant.Patch
	if patch.Status != nil {
		send = s.work.ToTenant.PatchStatus
	}
	answer := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: s.service.Key.Namespace, Name: s.service.Key.Name}}
	err = send(ctx, answer, client.RawPatch(types.StrategicMergePatchType, data))
	engine.NoteOutcome(s.work.Conn.Services, s.service.Key, s.version, answer, err)
	s.version = answer.ResourceVersion
	return err
}

func (s *serviceWriter) tell(ctx context.Context, finding desired.Cause) error {
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: s.service.Key.Namespace, Name: s.service.Key.Name, UID: s.service.UID}
	kind := corev1.EventTypeWarning
	if finding.Reason == names.AddressReturned {
		kind = corev1.EventTypeNormal
	}
	return s.work.ToTenant.Event(ctx, about, kind, finding.Reason, finding.Message)
}

// servicePatch is a strategic merge patch. It is spelled out because one computed from the cache's
// partial copy would wipe other controllers' finalizers and conditions.
type servicePatch struct {
	Metadata metadataPatch `json:"metadata"`
	Status   *statusPatch  `json:"status,omitempty"`
}

type metadataPatch struct {
	ResourceVersion  string   `json:"resourceVersion,omitempty"`
	Finalizers       []string `json:"finalizers,omitempty"`
	DeleteFinalizers []string `json:"$deleteFromPrimitiveList/finalizers,omitempty"`
}

type statusPatch struct {
	LoadBalancer struct {
		Ingress []corev1.LoadBalancerIngress `json:"ingress"`
	} `json:"loadBalancer"`
	Conditions []conditionPatch `json:"conditions,omitempty"`
}

type conditionPatch struct {
	*metav1.Condition
	Type      string `json:"type"`
	Directive string `json:"$patch,omitempty"`
}
