package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/internal/listers"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kvfleet/kvfleet/internal/controllers/address"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// pendingPatience spares a new Service the condition AddressPending, and so a write, if its address
// comes soon. An allocator needs seconds when many twins are made at once.
const pendingPatience = 10 * time.Second

// serviceReconciler ends the twins that a tenant Service no longer wants, and then keeps its
// finalizer and status.
type serviceReconciler struct {
	fleet    *engine.Fleet
	services *engine.Controller
	grace    time.Duration
	// offer wakes the Services that claim a twin.
	offer func(*engine.Work, *corev1.Service)
}

func (r *serviceReconciler) Reconcile(ctx context.Context, w *engine.Work) (reconcile.Result, error) {
	if w.Conn == nil {
		return reconcile.Result{}, nil
	}
	row := w.Conn.Services.Entry(w.Key)
	s := &serviceWriter{work: w, service: row.Value, version: row.Version}
	if !w.Tenant.HadVMs.Load() && !w.Snapshot.NoVMs().Exists() {
		w.Tenant.HadVMs.Store(true)
	}
	if wouldLoseTrack(w, row.Value) {
		if behind := row.Behind(); behind > 0 {
			return reconcile.Result{RequeueAfter: behind}, nil
		}
		status, _ := servicestatus.Status{Ready: desired.Causef(names.Releasing, "the load balancer is being released")}.Apply(row.Value)
		return reconcile.Result{}, client.IgnoreNotFound(s.setStatus(ctx, status))
	}
	wait, releaseErr := r.endUnwanted(ctx, w, row.Value)
	again, err := row.Behind(), error(nil)
	switch {
	case row.Value == nil || again > 0:
	case w.Snapshot.WantsTwin(row.Value):
		again, err = serve(ctx, s)
	case w.Tenant.HadVMs.Load():
		err = letGo(ctx, s)
	case row.Value.Deleting:
		// The tenant's VMs may be in another infra cluster, whose kvfleet has the grace to release its twin.
		if again = max(0, r.grace-time.Since(time.Unix(row.Value.DeletedAt, 0))); again == 0 {
			err = letGo(ctx, s)
		}
	}
	return reconcile.Result{RequeueAfter: sooner(wait, again)}, errors.Join(releaseErr, err)
}

// wouldLoseTrack reports whether only the twin that is about to be released shows that the Service's
// finalizer is kvfleet's to lift, as right after a takeover. The Service then gets a condition first.
func wouldLoseTrack(w *engine.Work, service *model.Service) bool {
	if service == nil || !service.HasFinalizer || service.Balancer != nil && !service.Deleting || w.Snapshot.OwnsFinalizer(service) {
		return false
	}
	twin := w.Snapshot.TwinOf(service)
	return twin != nil && w.Snapshot.Keeps(twin)
}

// sooner takes zero for never.
func sooner(a, b time.Duration) time.Duration { return cmp.Or(min(a, b), max(a, b)) }

// serve writes the finalizer and the verdict, once there is one.
func serve(ctx context.Context, s *serviceWriter) (again time.Duration, err error) {
	w := s.work
	verdict, _ := w.Tenant.Verdicts.Get(s.service.Key)
	if verdict.Service != s.service.UID {
		return 0, nil
	}
	w.Refused = verdict.Ready.Reason != names.Served && verdict.Ready.Reason != names.AddressPending
	if verdict.Foreign {
		return 0, tellOnce(ctx, s, verdict)
	}
	defer func() {
		if held, contested := errors.AsType[*engine.Contested](err); contested && held.First {
			// A lost Event is no reason to repeat the write: the tenant's status has the same.
			_ = s.tell(ctx, desired.Causef(names.Contested, "another controller keeps undoing what kvfleet writes on this Service, so that is repeated only once a minute"))
		}
	}()
	if err := s.setFinalizer(ctx, true); err != nil {
		return 0, err
	}
	nothingToTell := verdict.Ready.Reason == names.AddressPending && !verdict.Degraded.Exists() && len(s.service.Conditions) == 0
	if left := pendingPatience - time.Since(verdict.Reached); nothingToTell && left > 0 {
		return left, nil
	}
	status, news := verdict.Apply(s.service)
	if err := s.setStatus(ctx, status); err != nil {
		return 0, err
	}
	recordAssignment(ctx, s, verdict, status)
	for _, finding := range news {
		if err := s.tell(ctx, finding); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

// recordAssignment goes by the status that was just written, so that an address which came while kvfleet
// was down is recorded too. A return has been recorded by then.
func recordAssignment(ctx context.Context, s *serviceWriter, verdict engine.Verdict, status corev1.ServiceStatus) {
	before, now := desired.Addresses(s.service.Balancer.Ingress), desired.Addresses(status.LoadBalancer.Ingress)
	if slices.Equal(before, now) || len(before) == 0 && verdict.Provenance.Reason == names.AddressReturned {
		return
	}
	if twin := s.work.Snapshot.TwinOf(s.service); twin != nil && len(now) > 0 {
		address.Record(ctx, s.work, names.AddressAssigned, twin, "")
	}
}

// tellOnce is for a Service that is another's to serve. It gets an Event, and nothing else.
func tellOnce(ctx context.Context, s *serviceWriter, verdict engine.Verdict) error {
	if told, _ := s.work.Tenant.Told.Get(s.service.Key); told.Equal(verdict.Reached) {
		return nil
	}
	if verdict.Ready.Reason == names.NoVMs && len(s.service.Balancer.Ingress) > 0 {
		return nil // it is served where its VMs are
	}
	if err := s.tell(ctx, verdict.Ready); err != nil {
		return err
	}
	s.work.Tenant.Told.Set(s.service.Key, verdict.Reached)
	return nil
}

// letGo takes kvfleet's traces off a Service once its twin is gone, or is parked and leads nowhere.
// Other load balancers use the same finalizer, so theirs stays.
func letGo(ctx context.Context, s *serviceWriter) error {
	service, snapshot := s.service, s.work.Snapshot
	for _, twin := range snapshot.Inventory.TwinsWith(model.NameClaim(service.Key)) {
		held := desired.BelongsTo(twin, service) && (snapshot.Keeps(twin) || snapshot.MarkedByAnother(twin))
		if held || snapshot.Parks(twin) && names.FirstName(twin) == service.Twin && stillLeads(snapshot, twin) {
			return nil
		}
	}
	if snapshot.OwnsFinalizer(service) {
		if err := s.setFinalizer(ctx, false); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	if service.Deleting {
		return nil
	}
	return s.setStatus(ctx, corev1.ServiceStatus{LoadBalancer: servicestatus.Current(service).LoadBalancer})
}

// stillLeads reports whether a parked twin has slices yet, to node ports that its Service is about to give
// up. It does not wait for another manager's, which may keep coming back.
func stillLeads(snapshot listers.Listers, twin *corev1.Service) bool {
	return slices.ContainsFunc(snapshot.Infra.SlicesOf(client.ObjectKeyFromObject(twin)), func(slice *discoveryv1.EndpointSlice) bool {
		return slice.DeletionTimestamp == nil && (snapshot.Manages(slice) || slice.Labels[discoveryv1.LabelManagedBy] == names.SelectorManager)
	})
}
