// Package node initialises the tenants' Nodes, keeps them in step with their VMs, and deletes them. Its key
// is the Node's name.
package node

import (
	"context"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/cache/syncmap"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/nodeplan"
	"github.com/kvfleet/kvfleet/internal/events"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// staleRecheck is how soon a Node is checked again whose VM a live read has found, against the cache.
const staleRecheck = time.Second

type reconciler struct {
	drain drainDetector
}

// state is what the controller remembers of one tenant's Nodes, by name.
type state struct {
	// writtenIPs are the VM's addresses as they were when the Node was last in step.
	writtenIPs syncmap.Map[string, []netip.Addr]
	// movedAt is when a change of address was first seen that is not written yet.
	movedAt syncmap.Map[string, time.Time]
}

func (s *state) clear() {
	s.writtenIPs.Clear()
	s.movedAt.Clear()
}

func (r *reconciler) reconcile(ctx context.Context, w *controller.Work, name string) (time.Duration, error) {
	if w.Conn == nil {
		return 0, nil
	}
	key, remembered := store.Key{Name: name}, fleet.StateOf[state](w.Tenant)
	entry := w.Conn.Nodes.Entry(key)
	node := entry.Value
	if node == nil {
		remembered.writtenIPs.Delete(name)
		remembered.movedAt.Delete(name)
		return 0, nil
	}
	if wait := entry.Behind(); wait > 0 {
		return wait, nil
	}
	writtenIPs, _ := remembered.writtenIPs.Get(name)
	plan := nodeplan.Compute(w.Listers.Tenant, node, writtenIPs)

	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: node.UID, ResourceVersion: entry.Version}}
	if plan.Delete {
		return deleteNode(ctx, w, node, object)
	}
	if wait := r.remainingAddressDelay(w, node, &plan.Node); wait > 0 {
		return wait, nil
	}
	err := patchNode(ctx, w, node, &plan.Node, object)
	controller.MarkStaleAfterWrite(w.Conn.Nodes, key, entry.Version, object, err)
	if err != nil {
		reportFailure(w, node, err)
		return 0, err
	}
	remembered.writtenIPs.Set(name, plan.IPs)
	remembered.movedAt.Delete(name)

	reportProblem(w, node, plan.Problem)
	if node.Tainted(names.UninitializedTaint) && !plan.Node.Tainted(names.UninitializedTaint) {
		recordNormal(w, node, desired.Causef(names.NodeInitialized,
			"the Node is initialized, with the providerID %s", plan.Node.ProviderID))
	}
	return 0, nil
}

// remainingAddressDelay returns how long a change of an initialised Node's address has yet to wait.
func (r *reconciler) remainingAddressDelay(w *controller.Work, node, want *model.Node) time.Duration {
	if slices.Equal(node.Addresses, want.Addresses) || node.Tainted(names.UninitializedTaint) {
		return 0
	}
	moves := &fleet.StateOf[state](w.Tenant).movedAt
	movedAt, known := moves.Get(node.Name)
	if !known {
		movedAt = time.Now()
		moves.Set(node.Name, movedAt)
		r.drain.noteMove(w.Tenant.Namespace())
	}
	return r.drain.addressDelay() - time.Since(movedAt)
}

// deleteNode deletes a Node once a live read finds neither a VMI nor a VirtualMachine for it.
func deleteNode(ctx context.Context, w *controller.Work, node *model.Node, object *corev1.Node) (time.Duration, error) {
	w.ToInfra.Made++ // a tenant can cause these reads, so they count against its write budget
	machines, err := infra.LiveMachines(ctx, w.ToInfra.Client, w.Tenant.Namespace(), node.NotedVM())
	if err != nil || len(machines) > 0 {
		return staleRecheck, err
	}
	key := store.Key{Name: node.Name}
	if err := w.ToTenant.DeleteUnchanged(ctx, object); err != nil {
		controller.MarkStaleAfterWrite(w.Conn.Nodes, key, object.ResourceVersion, object, err)
		reportFailure(w, node, err)
		return 0, err
	}
	w.Conn.Nodes.MarkStale(key, object.ResourceVersion)
	recordNormal(w, node, desired.Causef(names.NodeDeleted,
		"the Node was deleted, since it is not ready and its VM %s no longer exists", node.NotedVM()))
	return 0, nil
}

// reportFailure records a Warning for a write that is contested, or keeps failing.
func reportFailure(w *controller.Work, node *model.Node, err error) {
	w.ReportContest(reference(node), err)
	if w.Persistent() {
		// The message leaves the error out, since one that differs each time would defeat the deduplication.
		reportProblem(w, node, desired.Causef(names.NodeWriteFailed,
			"kvfleet cannot update the Node, and keeps trying; its log has the cause"))
	}
}

// reportProblem records one Warning for as long as the same problem lasts. problem is zero if there is none.
func reportProblem(w *controller.Work, node *model.Node, problem desired.Cause) {
	const key = "problem"
	if !problem.Exists() {
		w.TenantEvents.Forget(reference(node), key)
		return
	}
	w.TenantEvents.Record(events.Event{
		About: reference(node), Type: corev1.EventTypeWarning, Reason: problem.Reason, Message: problem.Message,
		Key: key,
	})
}

func recordNormal(w *controller.Work, node *model.Node, what desired.Cause) {
	w.TenantEvents.Record(events.Event{
		About: reference(node), Type: corev1.EventTypeNormal, Reason: what.Reason, Message: what.Message,
	})
}

func reference(node *model.Node) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
}
