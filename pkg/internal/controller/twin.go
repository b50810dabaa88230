package controller

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/diff"
	"github.com/kvfleet/kvfleet/pkg/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/internal/metrics"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
)

// conflictRecheck is how often a Service looks whether its twin's name is free. What holds the name
// may be no twin, and then nothing ties it to the tenant.
const conflictRecheck = 10 * time.Second

// +kubebuilder:rbac:groups="",resources=services,verbs=get;create;patch
// +kubebuilder:rbac:groups="",resources=services/finalizers,verbs=update
// +kubebuilder:rbac:groups="",resources=endpoints,verbs=delete
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=create;update;delete

// reconcileTwin writes the twin that the request names, and its slices.
func (p *pass) reconcileTwin() (time.Duration, error) {
	key := table.Key{Namespace: p.infraID.Namespace, Name: p.request.Name}
	if p.listing == nil && !p.observeDeparted(key) {
		return 0, nil
	}
	if s := p.session; s != nil && p.Infra.Services.Get(key) == nil {
		s.overQuota.set(key.Name, struct{}{}) // before counting, so that no release in between is missed
		if s.policy.Services.MaxLoadBalancers != nil {
			s.creating.Lock()
			defer s.creating.Unlock()
		}
	}
	view := p.tenant.View(key.Name)
	twin := desired.Twin(view)
	if p.session != nil && twin.Refusal.Reason != names.TooManyLoadBalancers {
		p.session.overQuota.forget(key.Name)
		if twin.Twin == nil && !view.HasTwin() { // a twin may have gone, and made room
			p.session.overQuota.each(func(name string, _ struct{}) { p.twins.addBacklog(p.infraID, table.Key{Name: name}) })
		}
	}

	twinErr := p.writeTwin(&view, twin.Twin)
	endpoints := desired.Slices(view)
	sliceErr := p.writeSlices(view, endpoints)

	p.judge(view, twin, endpoints, cmp.Or(twinErr, sliceErr))
	if twin.Refusal.Reason == names.NameConflict {
		return conflictRecheck, nil
	}
	return endpoints.Recheck, errors.Join(twinErr, sliceErr)
}

// writeTwin makes the infra Service what is wanted, and puts the result in the view.
func (p *pass) writeTwin(view *desired.View, want *corev1.Service) (err error) {
	switch {
	case want == nil:
		return nil
	case view.Twin == nil:
		want, err = p.createTwin(want)
	case equality.Semantic.DeepEqual(view.Twin, want):
		return nil
	default:
		want = want.DeepCopy() // it shares parts with the caches, and the answer is decoded into it
		err = p.toInfra.Patch(p.ctx, want, client.MergeFromWithOptions(view.Twin, client.MergeFromWithOptimisticLock{}))
	}
	if err == nil {
		view.Twin = want
		p.Infra.RememberService(want)
		p.services.add(p.infraID, view.Service.Key) // the Service may have gone meanwhile
	}
	return err
}

// createTwin lets PreferDualStack make do with an infra cluster that lacks the primary family. The
// name follows from the Service's UID, so a create that is retried cannot leak an address.
func (p *pass) createTwin(want *corev1.Service) (*corev1.Service, error) {
	twin := want.DeepCopy()
	err := p.toInfra.Create(p.ctx, twin)
	prefers := ptr.Deref(want.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyPreferDualStack
	if prefers && apierrors.IsInvalid(err) && strings.Contains(err.Error(), "spec.ipFamilies") {
		twin = want.DeepCopy()
		twin.Spec.IPFamilies = nil
		err = p.toInfra.Create(p.ctx, twin)
	}
	return twin, err
}

func (p *pass) writeSlices(view desired.View, plan desired.SlicePlan) error {
	changes := diff.Slices(view, plan)
	for _, change := range changes {
		if err := p.writeSlice(change); err != nil {
			return err
		}
	}
	if cause := p.loop.fair.Cause(p.request); len(changes) > 0 && !cause.IsZero() {
		metrics.Propagation.Observe(time.Since(cause).Seconds())
	}
	if plan.DropEndpointsObject {
		if leftover := p.Infra.Endpoints.Get(client.ObjectKeyFromObject(view.Twin)); leftover != nil {
			return p.toInfra.Delete(p.ctx, leftover.DeepCopy())
		}
	}
	return nil
}

func (p *pass) writeSlice(change diff.Change) (err error) {
	slice := new(*change.Slice) // the answer replaces the copy, and leaves what it shares with the cache
	switch change.Verb {
	case diff.Delete:
		return p.toInfra.Delete(p.ctx, slice)
	case diff.Create:
		err = p.toInfra.Create(p.ctx, slice)
	case diff.Update:
		err = p.toInfra.Update(p.ctx, slice)
	}
	if err == nil {
		p.Infra.RememberSlice(slice)
	}
	return err
}

// judge hands the outcome to the service controller. A failure that may pass is not yet an outcome.
func (p *pass) judge(view desired.View, twin desired.TwinPlan, endpoints desired.SlicePlan, err error) {
	if view.Service == nil {
		return
	}
	var failure desired.Finding
	if err != nil {
		// Even Forbidden may pass: an API server says so for a moment after it starts.
		failure = desired.Failure(err)
		if failure.Reason == names.InfraError && (kube.Raced(err) || p.loop.queue.NumRequeues(p.request) < persistentAfter) {
			return
		}
	}
	for _, service := range p.tenant.Claimants(p.request.Name) {
		outcome := desired.Verdict{Ready: desired.Conflict(service)}
		if service.Key == view.Service.Key || service.Twin == "" {
			outcome = desired.Judge(view, twin, endpoints, failure)
		}
		if p.session.setVerdict(service, outcome) {
			logr.FromContextOrDiscard(p.ctx).V(1).Info("Reached a verdict", "service", service.Key.String(), "ready", outcome.Ready, "degraded", outcome.Degraded)
			p.services.add(p.infraID, service.Key)
		}
	}
}
