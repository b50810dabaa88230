package controller

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
)

// pendingPatience spares a new Service the condition AddressPending, and so a write, if its address
// comes soon. An allocator needs seconds when many twins are made at once.
const pendingPatience = 10 * time.Second

// reconcileService releases the twins that a tenant Service no longer wants, and then keeps its
// finalizer and status.
func (p *pass) reconcileService() (time.Duration, error) {
	if p.session == nil {
		return 0, nil
	}
	row := p.session.conn.Services.Row(p.request.NamespacedName)
	wait, releaseErr := p.releaseUnwanted(row.Value)
	if row.Value == nil {
		return wait, releaseErr
	}
	if behind := row.Behind(); behind > 0 {
		return sooner(wait, behind), releaseErr
	}
	w := &serviceWriter{pass: p, service: row.Value, version: row.Version}
	if !row.Value.WantsTwin(p.tenant.Policy.Services.TenantClass) {
		return wait, errors.Join(releaseErr, w.letGo())
	}
	again, err := w.serve()
	return sooner(wait, again), errors.Join(releaseErr, err)
}

// sooner takes zero for never.
func sooner(a, b time.Duration) time.Duration { return cmp.Or(min(a, b), max(a, b)) }

// serviceWriter patches one tenant Service. Each patch holds only at the version last seen.
type serviceWriter struct {
	*pass
	service *model.Service
	version string
}

func (w *serviceWriter) serve() (time.Duration, error) {
	if !w.service.HasFinalizer {
		if err := w.patch(servicePatch{Metadata: metadataPatch{Finalizers: []string{names.Finalizer}}}); err != nil {
			return 0, err
		}
	}
	v, known := w.session.verdicts.get(w.service.Key)
	if !known || v.service != w.service.UID {
		return 0, nil
	}
	nothingToTell := v.Ready.Reason == names.AddressPending && !v.Degraded.Exists() && len(w.service.Conditions) == 0
	if left := pendingPatience - time.Since(v.reached); nothingToTell && left > 0 {
		return left, nil
	}
	status, news := v.Status(w.service)
	if err := w.setStatus(status); err != nil {
		return 0, err
	}
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: w.service.Key.Namespace, Name: w.service.Key.Name, UID: w.service.UID}
	for _, finding := range news {
		if err := w.toTenant.Event(w.ctx, about, corev1.EventTypeWarning, finding.Reason, finding.Message); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

// letGo takes kvfleet's traces off a Service once its twin is gone. Other classes' controllers use
// the same finalizer, so theirs stays.
func (w *serviceWriter) letGo() error {
	service := w.service
	held := slices.ContainsFunc(w.Infra.TwinsOf(w.infraID, service.Key), func(twin *corev1.Service) bool {
		return twin.Name == service.Twin && w.tenant.Keeps(twin)
	})
	if held {
		return nil
	}
	ours := service.Balancer == nil || service.InClass(w.tenant.Policy.Services.TenantClass) || service.Deleting && len(service.Conditions) > 0
	if service.HasFinalizer && ours {
		if err := w.patch(servicePatch{Metadata: metadataPatch{DeleteFinalizers: []string{names.Finalizer}}}); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	if service.Deleting {
		return nil
	}
	return w.setStatus(corev1.ServiceStatus{LoadBalancer: desired.Status(service).LoadBalancer})
}

func (w *serviceWriter) setStatus(want corev1.ServiceStatus) error {
	if equality.Semantic.DeepEqual(desired.Status(w.service), want) {
		return nil
	}
	status := &statusPatch{}
	status.LoadBalancer.Ingress = want.LoadBalancer.Ingress
	for _, c := range want.Conditions {
		status.Conditions = append(status.Conditions, conditionPatch{Condition: &c, Type: c.Type})
	}
	for _, c := range w.service.Conditions {
		if meta.FindStatusCondition(want.Conditions, c.Type) == nil {
			status.Conditions = append(status.Conditions, conditionPatch{Type: c.Type, Directive: "delete"})
		}
	}
	return w.patch(servicePatch{Status: status})
}

func (w *serviceWriter) patch(patch servicePatch) error {
	patch.Metadata.ResourceVersion = w.version
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	send := w.toTenant.Patch
	if patch.Status != nil {
		send = w.toTenant.PatchStatus
	}
	answer := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: w.service.Key.Namespace, Name: w.service.Key.Name}}
	err = send(w.ctx, answer, client.RawPatch(types.StrategicMergePatchType, data))
	noteOutcome(w.session.conn.Services, w.service.Key, w.version, answer, err)
	w.version = answer.ResourceVersion
	return err
}

// servicePatch is a strategic merge patch. It is spelled out because one computed from the cache's
// partial copy would wipe other controllers' finalizers and conditions.
type servicePatch struct {
	Metadata metadataPatch `json:"metadata"`
	Status   *statusPatch  `json:"status,omitempty"`
}

type metadataPatch struct {
	ResourceVersion  string             `json:"resourceVersion"`
	Labels           map[string]*string `json:"labels,omitempty"`
	Finalizers       []string           `json:"finalizers,omitempty"`
	DeleteFinalizers []string           `json:"$deleteFromPrimitiveList/finalizers,omitempty"`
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
