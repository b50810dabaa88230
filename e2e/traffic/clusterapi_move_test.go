//go:build linux && traffic && clusterapi

package traffic

import (
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/provider"
)

// movedKinds are the kinds that `clusterctl move` takes, with each owner before what it owns.
var movedKinds = []schema.GroupVersionKind{
	clusterv1.GroupVersion.WithKind("Cluster"), provider.ClusterKind, provider.TemplateKind, controlPlaneKind,
	clusterv1.GroupVersion.WithKind("MachineDeployment"), clusterv1.GroupVersion.WithKind("MachineSet"),
	clusterv1.GroupVersion.WithKind("Machine"), provider.MachineKind, corev1.SchemeGroupVersion.WithKind("Secret"),
}

// movedCluster makes the writes of `clusterctl move`: out of the cluster that kvfleet reads, and later back into it.
// The VMs stay, so no slice may change.
func movedCluster(c *servedCluster) {
	const away = 6 * time.Second // three times the lab's --offboard-grace
	requests, before := c.startRequests(), c.sliceGenerations()
	c.setPaused(true)
	objects := c.movedObjects()
	for _, object := range slices.Backward(objects) {
		if object.GroupVersionKind() == provider.MachineKind {
			// The provider ignores a paused Cluster, so it could take this deletion for real and delete the VM.
			c.patchMetadata(&object, `{"annotations": {"`+clusterv1.PausedAnnotation+`": ""}}`)
		}
		c.deleteForMove(&object)
	}
	c.keep(away)
	c.Must(lab.Equal("Machines", len(c.machines()), 0))

	c.recreate(objects)
	c.reportControlPlane()
	c.setPaused(false)
	c.await(c.hasWorkers(2), c.isServed)
	moved := requests.failNone("a move out and back")
	c.Must(errors.Join(lab.Equal("moves", moved, 0), lab.Equal("generations", c.sliceGenerations(), before)))

	c.addWorker() // kvfleet must follow the tenant again
}

func (c *servedCluster) sliceGenerations() map[string]int64 {
	generations := map[string]int64{}
	for _, f := range []*frontend{c.local, c.cluster} {
		found, err := f.service.TwinSlices()
		c.Must(err)
		for _, slice := range found {
			generations[slice.Name] = slice.Generation
		}
	}
	return generations
}

func (c *managedCluster) movedObjects() (objects []unstructured.Unstructured) {
	for _, kind := range movedKinds {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(kind)
		c.Must(c.Management.List(c.Context(), &list, client.InNamespace(c.Namespace)))
		objects = append(objects, list.Items...)
	}
	return objects
}

// deleteForMove makes clusterctl's three writes. An object with finalizers is thus being deleted for a moment.
func (c *managedCluster) deleteForMove(object *unstructured.Unstructured) {
	c.patchMetadata(object, `{"annotations": {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}}`)
	c.Must(client.IgnoreNotFound(c.Management.Delete(c.Context(), object.DeepCopy())))
	c.patchMetadata(object, `{"finalizers": []}`)
}

// patchMetadata changes the stored object, if there is one, and leaves the argument as it is.
func (c *managedCluster) patchMetadata(object *unstructured.Unstructured, metadata string) {
	patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata": `+metadata+`}`))
	c.Must(client.IgnoreNotFound(c.Management.Patch(c.Context(), object.DeepCopy(), patch)))
}

// recreate creates the objects with new UIDs and no status, and points each at its new owners.
func (c *managedCluster) recreate(objects []unstructured.Unstructured) {
	newUIDs := map[types.UID]types.UID{}
	for _, object := range objects {
		owners := object.GetOwnerReferences()
		for i := range owners {
			owners[i].UID = newUIDs[owners[i].UID]
		}
		oldUID := object.GetUID()
		object.SetOwnerReferences(owners)
		object.SetResourceVersion("")
		// The provider makes its Secret of SSH keys again while the Cluster is paused.
		c.Must(client.IgnoreAlreadyExists(c.Management.Create(c.Context(), &object)))
		newUIDs[oldUID] = object.GetUID()
	}
}
