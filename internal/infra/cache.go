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
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Feeds are the reflectors that fill the cache.
type Feeds = reflector.Group

// Cache is what kvfleet knows of the infra cluster.
type Cache struct {
	Feeds
	// Services and Slices hold every object that is, or is named like, a twin or a slice of one. See Divide.
	Services *store.Store[corev1.Service]
	Slices   *store.Store[discoveryv1.EndpointSlice]
	// Endpoints are the objects that Kubernetes makes for twins with a selector.
	Endpoints          *store.Store[metav1.PartialObjectMetadata]
	VMIs               *store.Store[model.VMI]
	VMs                *store.Store[model.VM]
	Launchers          *store.Store[model.Launcher]
	Hosts              *store.Store[model.Host]
	AllocationFailures *store.Store[AllocationFailure]
	// TwinAddresses and published hold a little of the twins and slices of every shard.
	TwinAddresses *store.Store[TwinAddresses]
	published     *store.Store[publishedSlice]
	serviceRanges *store.Store[serviceRanges]
	share         share
	synced        atomic.Bool
}

// AllocationFailure is the Event in which MetalLB says why a twin has no address.
type AllocationFailure struct {
	Twin    store.Key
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
		Services:  store.New(twinsByTenant, twinsByNamespace, twinWeights, twinsByHolder, nodePortsByHolder, parkedByHolder, twinsByClaim),
		Slices:    store.New(slicesByTwin, slicesByVM, sliceWeights),
		Endpoints: store.New[metav1.PartialObjectMetadata](),
		VMIs: store.New(
			vmisByNamespace, vmisByHostname, vmisByFirmware, vmisByAddress, vmisOffPodNetwork, vmisByHost, vmisByUID,
		),
		VMs: store.New(vmsByNamespace),
		Launchers: store.New(
			launchersByVMI, launchersByAddress, launchersByHostAddress, launchersOnOVN, launchersOnUserDefinedNetwork,
		),
		Hosts:              store.New(hostsByAddress, hostsByPodBlock, hostsOnOVN),
		AllocationFailures: store.New(failuresByTwin),
		TwinAddresses:      store.New(twinsByIP),
		published:          store.New(publishedByAddress),
		serviceRanges:      store.New[serviceRanges](),
	}
	from := func(name string, list client.ObjectList) reflector.Resource {
		return reflector.Resource{Name: name, Client: c, Lists: []client.ObjectList{list}}
	}
	endpoints := from("endpoints", kube.MetadataList(kube.EndpointsKind))
	endpoints.Labels = names.ServiceNameLabel
	launchers := from("pods", &corev1.PodList{})
	launchers.Labels = kubevirtv1.AppLabel + "=virt-launcher"
	failures := from("events", &corev1.EventList{})
	failures.Fields = "reason=" + string(names.AllocationFailed)
	hosts := from("nodes", &corev1.NodeList{})
	hosts.Optional = apierrors.IsForbidden // an installation with Roles only
	serviceCIDRs := from("servicecidrs", &networkingv1.ServiceCIDRList{})
	serviceCIDRs.Optional = func(err error) bool {
		return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) // Kubernetes serves them from 1.33 on
	}

	// Services and slices are not selected by label, so that a name clash or a removed label is seen.
	cache.share.feeds = slices.Concat(
		reflector.NewGroupInto(from("services", &corev1.ServiceList{}), namespaces,
			reflector.Into(cache.TwinAddresses, readTwinAddresses),
			reflector.Into(cache.Services, cache.readService),
		),
		reflector.NewGroupInto(from("endpointslices", &discoveryv1.EndpointSliceList{}), namespaces,
			reflector.Into(cache.published, cache.readPublished),
			reflector.Into(cache.Slices, cache.readSlice),
		),
		reflector.NewGroup(endpoints, namespaces, cache.Endpoints, cache.readEndpoints),
	)
	cache.Feeds = slices.Concat(
		cache.share.feeds,
		reflector.NewGroup(from("virtualmachineinstances", &partialList[model.VMIBody]{}), namespaces, cache.VMIs, cache.readVMI),
		reflector.NewGroup(from("virtualmachines", &partialList[vmBody]{}), namespaces, cache.VMs, readVM),
		reflector.NewGroup(launchers, namespaces, cache.Launchers, readLauncher),
		reflector.NewGroup(failures, namespaces, cache.AllocationFailures, readFailure),
		reflector.NewGroup(hosts, nil, cache.Hosts, readHost),
	)
	return cache
}

// AssumeService puts the answer to a write in the cache.
func (c *Cache) AssumeService(service *corev1.Service) {
	c.Services.Assume(client.ObjectKeyFromObject(service), store.Entry[corev1.Service]{Value: c.readService(service), Version: service.ResourceVersion})
}

// AssumeSlice puts the answer to a write in the cache.
func (c *Cache) AssumeSlice(slice *discoveryv1.EndpointSlice) {
	c.Slices.Assume(client.ObjectKeyFromObject(slice), store.Entry[discoveryv1.EndpointSlice]{Value: c.readSlice(slice), Version: slice.ResourceVersion})
}

func (c *Cache) readService(service *corev1.Service) *corev1.Service {
	if _, isTwin := names.OriginOf(service); !isTwin && names.TwinPrefix(service.Name) == "" {
		return nil
	}
	if !c.share.covers(service.Namespace) {
		return nil
	}
	service.TypeMeta, service.ManagedFields = metav1.TypeMeta{}, nil
	shareMetadata(&service.ObjectMeta)
	return service
}

func (c *Cache) readSlice(slice *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	if TwinOf(slice) == "" || !c.share.covers(slice.Namespace) {
		return nil
	}
	shareMetadata(&slice.ObjectMeta)
	if c.share.shardOf != nil && slice.Labels[discoveryv1.LabelManagedBy] == names.SelectorManager {
		return summarize(slice)
	}
	slice.TypeMeta, slice.ManagedFields = metav1.TypeMeta{}, nil
	shareEndpoints(slice)
	return slice
}

// summarize keeps of a selector's slice what the controller decides on: whose it is, and which addresses
// are ready, as one endpoint. Kubernetes names every worker in the slices of every such twin.
func summarize(slice *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	summary := &discoveryv1.EndpointSlice{AddressType: slice.AddressType, ObjectMeta: metav1.ObjectMeta{
		Namespace: slice.Namespace, Name: slice.Name, UID: slice.UID, Labels: slice.Labels,
	}}
	var ready []string
	for _, e := range slice.Endpoints {
		for _, address := range e.Addresses {
			if model.HealthOf(e.Conditions) == model.Ready {
				ready = append(ready, intern(address))
			}
		}
	}
	if slices.Sort(ready); len(ready) > 0 {
		summary.Endpoints = []discoveryv1.Endpoint{{Addresses: slices.Clone(ready)}}
	}
	return summary
}

// TwinOf returns the name of the twin that a slice belongs to, even if its label was removed.
func TwinOf(slice *discoveryv1.EndpointSlice) string {
	return cmp.Or(names.TwinPrefix(slice.Name), names.TwinPrefix(slice.Labels[discoveryv1.LabelServiceName]))
}

func (c *Cache) readEndpoints(endpoints *metav1.PartialObjectMetadata) *metav1.PartialObjectMetadata {
	if !c.share.covers(endpoints.Namespace) {
		return nil
	}
	kept := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: endpoints.Namespace, Name: endpoints.Name, UID: endpoints.UID}}
	kept.SetGroupVersionKind(kube.EndpointsKind)
	return kept
}

func readLauncher(pod *corev1.Pod) *model.Launcher {
	pod.Namespace, pod.Spec.NodeName = intern(pod.Namespace), intern(pod.Spec.NodeName)
	return model.NewLauncher(pod)
}

func readFailure(event *corev1.Event) *AllocationFailure {
	about := event.InvolvedObject
	if about.Kind != "Service" || about.Namespace != event.Namespace || names.TwinPrefix(about.Name) == "" {
		return nil
	}
	return &AllocationFailure{
		Twin: store.Key{Namespace: about.Namespace, Name: about.Name}, TwinUID: about.UID,
		Time: cmp.Or(event.LastTimestamp.Time, event.CreationTimestamp.Time), Message: event.Message,
	}
}
