// Package node initialises the tenants' Nodes, keeps them in step with their VMs, and deletes them.
package node

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"

	"github.com/kvfleet/kvfleet/internal/controllers/vm"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/nodeplan"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// slicesFirst bounds how long a Node's new address waits for the slices. In a drain both are due
// at once, and every moment that a slice is late is lost traffic.
const slicesFirst = 2 * time.Second

// eventPatience outlasts the longest Retry-After. It also ends what a tenant that has left was owed.
const eventPatience = 2 * time.Minute

type reconciler struct {
	nodes      *engine.Controller
	slicesBusy func(*engine.Tenant) bool
	// owed has the Events that tell of a finished write, which no later reconcile would come to again.
	owed engine.Notes[string, func(context.Context, *engine.Work) error]
}

func owedKey(w *engine.Work) string { return w.Tenant.InfraID.String() + "/" + w.Key.Name }

// Setup adds the controller to the manager. slices is the slice controller, or nil if that is off.
func Setup(mgr mcmanager.Manager, fleet *engine.Fleet, vms *vm.Reconciler, slices *engine.Controller) error {
	r := &reconciler{slicesBusy: slices.Busy, nodes: fleet.NewController(engine.ControllerOptions{Name: "node", LogKey: "node", Workers: 32, PerTenant: 2})}
	vms.Notify(r.vmChanged)
	return r.nodes.Complete(mgr, r)
}

func (r *reconciler) Reconcile(ctx context.Context, w *engine.Work) (reconcile.Result, error) {
	if w.Conn == nil {
		return reconcile.Result{}, nil
	}
	result, err := r.sync(ctx, w)
	if send, owed := r.owed.Get(owedKey(w)); owed {
		failure := send(ctx, w)
		if err = errors.Join(err, failure); !apierrors.IsTooManyRequests(failure) {
			r.owed.Forget(owedKey(w))
		}
	}
	return result, err
}

func (r *reconciler) sync(ctx context.Context, w *engine.Work) (reconcile.Result, error) {
	row := w.Conn.Nodes.Entry(w.Key)
	if row.Value == nil {
		w.Tenant.Nodes.Forget(w.Key.Name)
		return reconcile.Result{}, nil
	}
	if behind := row.Behind(); behind > 0 {
		return reconcile.Result{RequeueAfter: behind}, nil
	}
	node := row.Value
	note, _ := w.Tenant.Nodes.Get(node.Name)
	plan := nodeplan.Compute(w.Snapshot.Tenant, node, note.Answered)

	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, ResourceVersion: row.Version}}
	if plan.Delete {
		return r.deleteNode(ctx, w, node, object)
	}
	if !equality.Semantic.DeepEqual(node.Addresses, plan.Node.Addresses) && !node.Tainted(names.UninitializedTaint) {
		r.yieldToSlices(ctx, w)
	}
	err := patchNode(ctx, w, node, &plan.Node, object)
	engine.NoteOutcome(w.Conn.Nodes, w.Key, row.Version, object, err)
	if held, contested := errors.AsType[*engine.Contested](err); contested && held.First {
		// A lost Event is no reason to repeat the write: the tenant's status has the same.
		_ = warn(ctx, w, node, desired.Causef(names.Contested, "another controller keeps undoing what kvfleet writes on this Node, so that is repeated only once a minute"))
	}
	if err != nil {
		return reconcile.Result{}, err
	}

	if plan.Problem.Exists() && plan.Problem.Reason != note.Told {
		err = warn(ctx, w, node, plan.Problem)
	}
	if err == nil {
		note.Told = plan.Problem.Reason
	}
	w.Tenant.Nodes.Set(node.Name, engine.NodeNote{Answered: plan.IPs, Told: note.Told})
	if node.Tainted(names.UninitializedTaint) && !plan.Node.Tainted(names.UninitializedTaint) {
		r.owe(w, node, desired.Causef(names.NodeInitialized, "the Node is initialized, with the providerID %s", plan.Node.ProviderID))
	}
	return reconcile.Result{}, err
}

// yieldToSlices counts from the change, so that Nodes which queue behind each other wait only once.
func (r *reconciler) yieldToSlices(ctx context.Context, w *engine.Work) {
	const interval = 50 * time.Millisecond
	_ = wait.PollUntilContextCancel(ctx, interval, true, func(context.Context) (bool, error) {
		return time.Since(w.Changed) >= slicesFirst || !r.slicesBusy(w.Tenant), nil
	})
}

// deleteNode deletes a Node once a live read finds neither a VMI nor a VirtualMachine for it.
func (r *reconciler) deleteNode(ctx context.Context, w *engine.Work, node *model.Node, object *corev1.Node) (reconcile.Result, error) {
	w.ToInfra.Made++ // a tenant can cause these reads, so they count against its budget
	machines, err := infra.LiveMachines(ctx, w.ToInfra.Client, w.Tenant.InfraID.Namespace, node.NotedVM())
	if err != nil || len(machines) > 0 {
		return reconcile.Result{RequeueAfter: time.Second}, err // the cache is behind
	}
	err = w.ToTenant.DeleteUnchanged(ctx, object)
	engine.NoteOutcome(w.Conn.Nodes, w.Key, object.ResourceVersion, object, err)
	if err == nil {
		w.Conn.Nodes.MarkStale(w.Key, object.ResourceVersion)
		r.owe(w, node, desired.Causef(names.NodeDeleted, "the Node was deleted, since it is not ready and its VM %s no longer exists", node.NotedVM()))
	}
	return reconcile.Result{}, err
}

// owe has a Normal Event sent at the end of the reconcile, and again while the tenant sheds it.
func (r *reconciler) owe(w *engine.Work, node *model.Node, finding desired.Cause) {
	key, about := owedKey(w), reference(node)
	r.owed.Set(key, func(ctx context.Context, w *engine.Work) error {
		return w.ToTenant.Event(ctx, about, corev1.EventTypeNormal, finding.Reason, finding.Message)
	})
	time.AfterFunc(eventPatience, func() { r.owed.Forget(key) })
}

func warn(ctx context.Context, w *engine.Work, node *model.Node, finding desired.Cause) error {
	return w.ToTenant.Event(ctx, reference(node), corev1.EventTypeWarning, finding.Reason, finding.Message)
}

func reference(node *model.Node) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
}
