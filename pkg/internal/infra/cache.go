// Package infra watches the infra cluster, and the Clusters and Secrets that announce tenants. There
// is one watch for each resource, however many tenants there are.
package infra

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/feed"
	"github.com/kvfleet/kvfleet/pkg/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
)

// Cache is what kvfleet knows of the infra cluster.
type Cache struct {
	feed.Feeds
	// Services and Slices hold every object that is, or is named like, a twin or a slice of one.
	Services *table.Table[corev1.Service]
	Slices   *table.Table[discoveryv1.EndpointSlice]
	// Endpoints are the objects that Kubernetes makes for twins with a selector.
	Endpoints          *table.Table[metav1.PartialObjectMetadata]
	VMIs               *table.Table[model.VMI]
	VMs                *table.Table[model.VM]
	Launchers          *table.Table[model.Launcher]
	Hosts              *table.Table[Host]
	AllocationFailures *table.Table[AllocationFailure]
	synced             atomic.Bool
}

// Host is an infra node.
type Host struct {
	Name   string
	Labels map[string]string
}

// AllocationFailure is the Event in which MetalLB says why a twin has no address.
type AllocationFailure struct {
	Twin    table.Key
	TwinUID types.UID
	Time    time.Time
	Message string
}

// +kubebuilder:rbac:groups="",resources=services;endpoints;pods;events;nodes,verbs=list;watch
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=list;watch
// +kubebuilder:rbac:groups=kubevirt.io,resources=virtualmachineinstances;virtualmachines,verbs=list;watch

// NewCache watches the given namespaces, or all if there are none, once it is started.
func NewCache(c client.WithWatch, namespaces []string) *Cache {
	cache := &Cache{
		Services:           table.New(twinsByTenant, twinsByNamespace, twinsByHolder, parkedByHolder, twinsByClaim),
		Slices:             table.New(slicesByTwin, slicesByVM),
		Endpoints:          table.New[metav1.PartialObjectMetadata](),
		VMIs:               table.New(vmisByNamespace, vmisByHostname, vmisByFirmware, vmisByAddress, vmisByHost, vmisByUID),
		VMs:                table.New(vmsByNamespace),
		Launchers:          table.New(launchersByVMI),
		Hosts:              table.New[Host](),
		AllocationFailures: table.New(failuresByTwin),
	}
	from := func(name string, list client.ObjectList) feed.Source {
		return feed.Source{Name: name, Client: c, Lists: []client.ObjectList{list}}
	}
	endpoints := from("endpoints", kube.MetadataList(kube.EndpointsKind))
	endpoints.Labels = names.ServiceNameLabel
	launchers := from("pods", &corev1.PodList{})
	launchers.Labels = kubevirtv1.AppLabel + "=virt-launcher"
	failures := from("events", &corev1.EventList{})
	failures.Fields = "reason=" + string(names.AllocationFailed)
	hosts := from("nodes", kube.MetadataList(kube.NodeKind))
	hosts.Optional = apierrors.IsForbidden // an installation with Roles only

	// Services and slices are not selected by label, so that a name clash or a removed label is seen.
	cache.Feeds = slices.Concat(
		feed.New(from("services", &corev1.ServiceList{}), namespaces, cache.Services, readService),
		feed.New(from("endpointslices", &discoveryv1.EndpointSliceList{}), namespaces, cache.Slices, readSlice),
		feed.New(from("virtualmachineinstances", kube.UnstructuredList(kube.VMIKind)), namespaces, cache.VMIs, cache.readVMI),
		feed.New(from("virtualmachines", kube.UnstructuredList(kube.VMKind)), namespaces, cache.VMs, readVM),
		feed.New(endpoints, namespaces, cache.Endpoints, readEndpoints),
		feed.New(launchers, namespaces, cache.Launchers, model.NewLauncher),
		feed.New(failures, namespaces, cache.AllocationFailures, readFailure),
		feed.New(hosts, nil, cache.Hosts, readHost),
	)
	return cache
}

// RememberService puts the answer to a write in the cache.
func (c *Cache) RememberService(service *corev1.Service) {
	c.Services.Remember(client.ObjectKeyFromObject(service), table.Row[corev1.Service]{Value: readService(service), Version: service.ResourceVersion})
}

// RememberSlice puts the answer to a write in the cache.
func (c *Cache) RememberSlice(slice *discoveryv1.EndpointSlice) {
	c.Slices.Remember(client.ObjectKeyFromObject(slice), table.Row[discoveryv1.EndpointSlice]{Value: readSlice(slice), Version: slice.ResourceVersion})
}

func readService(service *corev1.Service) *corev1.Service {
	if _, isTwin := names.OriginOf(service); !isTwin && names.TwinPrefix(service.Name) == "" {
		return nil
	}
	service.TypeMeta, service.ManagedFields = metav1.TypeMeta{}, nil
	return service
}

func readSlice(slice *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	if TwinOf(slice) == "" {
		return nil
	}
	slice.TypeMeta, slice.ManagedFields = metav1.TypeMeta{}, nil // an update without them leaves them as they are
	return slice
}

// TwinOf returns the name of the twin that a slice belongs to, even if its label was removed.
func TwinOf(slice *discoveryv1.EndpointSlice) string {
	return cmp.Or(names.TwinPrefix(slice.Name), names.TwinPrefix(slice.Labels[discoveryv1.LabelServiceName]))
}

func readEndpoints(endpoints *metav1.PartialObjectMetadata) *metav1.PartialObjectMetadata {
	kept := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: endpoints.Namespace, Name: endpoints.Name, UID: endpoints.UID}}
	kept.SetGroupVersionKind(kube.EndpointsKind)
	return kept
}

func (c *Cache) readVMI(object *unstructured.Unstructured) *model.VMI {
	body := &model.VMIBody{}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, body) != nil {
		body = nil
	}
	vmi, now := model.NewVMI(object, body), time.Now()
	if !c.synced.Load() && c.Check(time.Time{}) == nil {
		c.synced.Store(true)
	}
	if !c.synced.Load() {
		now = time.Unix(0, 0) // the order of the first list says nothing about who had an address first
	}
	vmi.Succeed(c.VMIs.Get(vmi.Key), now)
	return vmi
}

func readVM(object *unstructured.Unstructured) *model.VM {
	labels, _, _ := unstructured.NestedStringMap(object.Object, "spec", "template", "metadata", "labels")
	return model.NewVM(object, labels)
}

func readHost(node *metav1.PartialObjectMetadata) *Host {
	return &Host{Name: node.Name, Labels: node.Labels}
}

func readFailure(event *corev1.Event) *AllocationFailure {
	about := event.InvolvedObject
	if about.Kind != "Service" || about.Namespace != event.Namespace || names.TwinPrefix(about.Name) == "" {
		return nil
	}
	return &AllocationFailure{
		Twin: table.Key{Namespace: about.Namespace, Name: about.Name}, TwinUID: about.UID,
		Time: cmp.Or(event.LastTimestamp.Time, event.CreationTimestamp.Time), Message: event.Message,
	}
}
