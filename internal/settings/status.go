package settings

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/writer"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// matchInterval is how often the TenantPolicies are matched against the tenants, which come and go.
const matchInterval = 3 * time.Second

// statusWriter writes the status of each TenantPolicy.
type statusWriter struct {
	*Source
	synced   *state
	syncedAt time.Time
}

func (w *statusWriter) sync(ctx context.Context) error {
	current := w.state.Load()
	upToDate := current == w.synced && time.Since(w.syncedAt) < matchInterval
	if upToDate || len(current.reviews) == 0 {
		return nil
	}
	tenants := w.knownTenants()
	var failure error
	for _, r := range current.reviews {
		status, changed := r.wantedStatus(tenants)
		if !changed {
			continue
		}
		err := w.patch(ctx, r.tenantPolicy, status)
		if err != nil {
			failure = fmt.Errorf("%s: %w", r.Source(), err)
		}
		if ctx.Err() != nil || apierrors.IsForbidden(err) { // the other writes would fail too
			break
		}
	}
	if failure == nil {
		w.synced, w.syncedAt = current, time.Now()
	}
	return failure
}

// knownTenants returns nil while the tenants are not known.
func (w *statusWriter) knownTenants() sets.Set[tenant.ID] {
	if w.Tenants == nil {
		return nil
	}
	ids, known := w.Tenants()
	if !known {
		return nil
	}
	return sets.New(ids...)
}

// wantedStatus returns the status that the TenantPolicy should have, and whether it has another one.
// tenants is nil while they are not known. The condition Matched then stays as it is.
func (r *review) wantedStatus(tenants sets.Set[tenant.ID]) (status v1alpha1.TenantPolicyStatus, changed bool) {
	status.Conditions = slices.Clone(r.status.Conditions)
	acceptedChanged := meta.SetStatusCondition(&status.Conditions, r.accepted)
	if r.inForce == nil {
		matchedRemoved := meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionMatched)
		return status, acceptedChanged || matchedRemoved
	}
	status.AcceptedSpec, status.AcceptedGeneration = &r.inForce.Spec, r.inForce.Generation
	specChanged := r.status.AcceptedSpec == nil || r.status.AcceptedGeneration != r.inForce.Generation
	matchedChanged := false
	if tenants != nil {
		matchedChanged = meta.SetStatusCondition(&status.Conditions, r.matched(tenants))
	}
	return status, acceptedChanged || specChanged || matchedChanged
}

// matched returns the condition Matched of the spec in force. It gives no count of tenants, which would
// need a write whenever one joins.
func (r *review) matched(tenants sets.Set[tenant.ID]) metav1.Condition {
	condition := metav1.Condition{
		Type:               v1alpha1.ConditionMatched,
		Status:             metav1.ConditionTrue,
		Reason:             v1alpha1.ReasonTenantFound,
		ObservedGeneration: r.Generation,
	}
	spec := &r.inForce.Spec
	if policy.MatchesAny(spec, tenants) {
		return condition
	}
	condition.Status, condition.Reason = metav1.ConditionFalse, v1alpha1.ReasonNoTenant
	if spec.Tenant != nil {
		condition.Message = "this installation has no tenant " + *spec.Tenant
	} else {
		condition.Message = "this installation has no tenant in a namespace that matches " + *spec.Namespace
	}
	return condition
}

// +kubebuilder:rbac:groups=kvfleet.io,namespace=kvfleet-system,resources=tenantpolicies/status,verbs=patch

// patch sends a JSON patch, since a merge patch cannot store the nulls in an accepted spec.
func (w *statusWriter) patch(ctx context.Context, p *tenantPolicy, status v1alpha1.TenantPolicyStatus) error {
	encoded, err := json.Marshal(status)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[
		{"op": "replace", "path": "/metadata/resourceVersion", "value": %q},
		{"op": "add", "path": "/status", "value": %s}]`, p.resourceVersion, encoded)
	target := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: w.LeaseNamespace, Name: p.Name}}
	target.SetGroupVersionKind(kube.TenantPolicyKind)
	infra := writer.Writer{Client: w.Client, Target: kube.Infra}
	err = infra.PatchStatus(ctx, target, client.RawPatch(types.JSONPatchType, patch))
	if kube.Raced(err) {
		return nil // the watch brings the newer object, which is then reviewed
	}
	return err
}
