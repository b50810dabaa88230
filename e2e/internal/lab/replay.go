package lab

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/record"
)

// replayFinalizer keeps a deleted object until the record says that it is gone.
const replayFinalizer = "e2e.kvfleet.io/replay"

// Replay repeats, for a VM of a tenant, the writes of a record that was made on real KubeVirt.
type Replay struct {
	tenant   *Tenant
	versions record.Versions
	// uids has the lab's UID for each recorded one.
	uids map[types.UID]types.UID
}

// NewReplay returns a Replay that has written nothing yet.
func (t *Tenant) NewReplay() *Replay {
	return &Replay{tenant: t, versions: record.Versions{}, uids: map[types.UID]types.UID{}}
}

// Play makes the write of one step, if it has one.
func (r *Replay) Play(step record.Step) {
	f, namespace := r.tenant.Fleet, r.tenant.VMNamespace
	f.T.Helper()
	var stored client.Object = &VMI{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: step.VMI}}
	if step.Pod != "" {
		stored = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: step.Pod}}
	}
	if step.Gone {
		f.Must(f.Lab.Infra.Patch(f.Context(), stored,
			client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))))
		f.Must(client.IgnoreNotFound(f.Lab.Infra.Delete(f.Context(), stored, client.GracePeriodSeconds(0))))
	}
	if step.Patch == nil {
		return
	}
	recorded := r.apply(step)
	if _, exists := r.uids[recorded.GetUID()]; !exists {
		r.create(stored.GetName(), recorded)
	}
	switch recorded := recorded.(type) {
	case *VMI:
		Edit(f, f.Lab.Infra, namespace, step.VMI, func(vmi *VMI) {
			vmi.Labels, vmi.Spec, vmi.Status = recorded.Labels, recorded.Spec, recorded.Status
		})
	case *corev1.Pod:
		r.writePod(step.Pod, recorded)
	}
	if recorded.GetDeletionTimestamp() != nil {
		f.Delete(f.Lab.Infra, stored)
	}
}

// apply returns the object after a step, with the tenant's name and the lab's UIDs in its references.
func (r *Replay) apply(step record.Step) client.Object {
	recorded, err := r.versions.Apply(step)
	r.tenant.Fleet.Must(err)
	recorded.GetLabels()[ClusterNameLabel] = r.tenant.Name
	switch recorded := recorded.(type) {
	case *VMI:
		active := map[types.UID]string{}
		for uid, host := range recorded.Status.ActivePods {
			active[cmp.Or(r.uids[uid], uid)] = host
		}
		recorded.Status.ActivePods = active
	case *corev1.Pod:
		owner := &recorded.OwnerReferences[0]
		owner.UID = r.uids[owner.UID]
		recorded.Labels[kubevirtv1.CreatedByLabel] = string(owner.UID)
	}
	return recorded
}

func (r *Replay) create(name string, recorded client.Object) {
	object := recorded.DeepCopyObject().(client.Object)
	object.SetNamespace(r.tenant.VMNamespace)
	object.SetName(name)
	object.SetUID("")
	object.SetDeletionTimestamp(nil)
	object.SetFinalizers([]string{replayFinalizer})
	if pod, ok := object.(*corev1.Pod); ok {
		pod.Spec.Containers = []corev1.Container{{Name: "compute", Image: "virt-launcher"}}
	}
	r.tenant.Fleet.Create(r.tenant.Fleet.Lab.Infra, object)
	r.uids[recorded.GetUID()] = object.GetUID()
}

func (r *Replay) writePod(name string, recorded *corev1.Pod) {
	f, namespace := r.tenant.Fleet, r.tenant.VMNamespace
	pod := Edit(f, f.Lab.Infra, namespace, name, func(pod *corev1.Pod) {
		pod.Labels, pod.Annotations = recorded.Labels, recorded.Annotations
	})
	if pod.Spec.NodeName != recorded.Spec.NodeName {
		binding := &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Target: corev1.ObjectReference{Name: recorded.Spec.NodeName},
		}
		f.Must(f.Lab.Infra.SubResource("binding").Create(f.Context(), pod, binding))
	}
	EditStatus(f, f.Lab.Infra, namespace, name, func(pod *corev1.Pod) {
		pod.Status.Phase, pod.Status.Conditions = recorded.Status.Phase, recorded.Status.Conditions
		pod.Status.PodIP, pod.Status.PodIPs = recorded.Status.PodIP, recorded.Status.PodIPs
	})
}
