package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/engine"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
)

// pendingPatience spares a new Service the condition AddressPending, and so a write, if its address
// comes soon. An allocator needs seconds when many twins are made at once.
const pendingPatience = 10 * time.Second

// serviceReconciler releases the twins that a tenant Service no longer wants, and then keeps its
// finalizer and status.
type serviceReconciler struct {
	fleet    *engine.Fleet
	services *engine.Controller
	grace    time.Duration
}

func (r *serviceReconciler) Reconcile(ctx context.Context, w *engine.Work) (reconcile.Result, error) {
	if w.Conn == nil {
		return reconcile.Result{}, nil
	}
	row := w.Conn.Services.Row(w.Key)
	wait, releaseErr := r.releaseUnwanted(ctx, w, row.Value)
	again, err := row.Behind(), error(nil)
	switch s := (&serviceWriter{work: w, service: row.Value, version: row.Version}); {
	case row.Value == nil || again > 0:
	case row.Value.WantsTwin(w.Snapshot.Policy.Services.TenantClass):
		again, err = serve(ctx, s)
	default:
		err = letGo(ctx, s)
	}
	return reconcile.Result{RequeueAfter: sooner(wait, again)}, errors.Join(releaseErr, err)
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
			_ = s.warn(ctx, desired.Findingf(names.Contested, "another controller keeps undoing what kvfleet writes on this Service, so that is repeated only once a minute"))
		}
	}()
	if err := s.setFinalizer(ctx, true); err != nil {
		return 0, err
	}
	nothingToTell := verdict.Ready.Reason == names.AddressPending && !verdict.Degraded.Exists() && len(s.service.Conditions) == 0
	if left := pendingPatience - time.Since(verdict.Reached); nothingToTell && left > 0 {
		return left, nil
	}
	status, news := verdict.Status(s.service)
	if err := s.setStatus(ctx, status); err != nil {
		return 0, err
	}
	for _, finding := range news {
		if err := s.warn(ctx, finding); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

// tellOnce is for a Service that is another's to serve. It gets an Event, and nothing else.
func tellOnce(ctx context.Context, s *serviceWriter, verdict engine.Verdict) error {
	if told, _ := s.work.Tenant.Told.Get(s.service.Key); told.Equal(verdict.Reached) {
		return nil
	}
	if err := s.warn(ctx, verdict.Ready); err != nil {
		return err
	}
	s.work.Tenant.Told.Set(s.service.Key, verdict.Reached)
	return nil
}

// letGo takes kvfleet's traces off a Service once its twin is gone. Other classes' controllers use
// the same finalizer, so theirs stays.
func letGo(ctx context.Context, s *serviceWriter) error {
	service, snapshot := s.service, s.work.Snapshot
	for _, twin := range snapshot.Infra.TwinsOf(snapshot.InfraID(), service.Key) {
		if twin.Name == service.Twin && (snapshot.Keeps(twin) || snapshot.MarkedByAnother(twin)) {
			return nil
		}
	}
	if service.Balancer == nil || service.InClass(snapshot.Policy.Services.TenantClass) || service.Deleting && len(service.Conditions) > 0 {
		if err := s.setFinalizer(ctx, false); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	if service.Deleting {
		return nil
	}
	return s.setStatus(ctx, corev1.ServiceStatus{LoadBalancer: desired.Status(service).LoadBalancer})
}
