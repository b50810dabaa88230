// Package infra watches the infra cluster, and Cluster API's Machines. There is one watch for each
// resource, however many tenants there are.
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
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Reflectors fill the cache.
type Reflectors = reflector.Group

// Cache is what kvfleet knows of the infra cluster.
type Cache struct {
	Reflectors
	// Services and Slices hold every object that is, or is named like, a twin or a slice of one. See Divide.
	Services *store.Store[corev1.Service]
	Slices   *store.Store[discoveryv1.EndpointSlice]
	// Endpoints are the twins' core Endpoints objects.
	Endpoints                 *store.Store[model.EndpointsObject]
	VMIs                      *store.Store[model.VMI]
	VMs                       *store.Store[model.VM]
	Launchers                 *store.Store[model.Launcher]
	Hosts                     *store.Store[model.Host]
	AllocationFailures        *store.Store[AllocationFailure]
	CiliumPools, MetalLBPools PoolStore
	// Announcers are filled by an AnnouncerPoller, if one runs.
	Announcers *store.Store[Announcer]
	// TwinAddresses and published hold a little of the twins and slices of every shard.
	TwinAddresses *store.Store[TwinAddresses]
	published     *store.Store[publishedSlice]
	serviceRanges *store.Store[serviceRanges]
	share         share
	synced        atomic.Bool
}

// AllocationFailure is the Event in which MetalLB or kube-vip says why a twin has no address.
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
		Services: store.New(
			twinsByTenant, twinsByNamespace, twinWeights, twinsByHolder, nodePortsByHolder, parkedByHolder,
			twinsByClaim,
		),
		Slices:    store.New(slicesByTwin, slicesByVM, sliceWeights),
		Endpoints: store.New[model.EndpointsObject](),
		VMIs: store.New(
			vmisByNamespace, vmisByCluster, vmisByHostname, vmisByFirmware, vmisByAddress, vmisOffPodNetwork,
			vmisByHost, vmisByUID,
		),
		VMs: store.New(vmsByNamespace),
		Launchers: store.New(
			launchersByVMI, launchersByAddress, launchersByHostAddress, launchersOnOVN, launchersOnUserDefinedNetwork,
		),
		Hosts:              store.New(hostsByAddress, hostsByPodBlock, hostsOnOVN),
		AllocationFailures: store.New(failuresByTwin),
		Announcers:         store.New[Announcer](),
		TwinAddresses:      store.New(twinsByIP),
		published:          store.New(publishedByAddress),
		serviceRanges:      store.New[serviceRanges](),
	}
	from := func(name string, list client.ObjectList) reflector.Resource {
		return reflector.Resource{Name: name, Client: c, Lists: []client.ObjectList{list}}
	}
	endpoints := from("endpoints", &model.CoreEndpointsList{})
	endpoints.Labels = names.ServiceNameLabel
	vmis := from("virtualmachineinstances", &partialList[model.VMIBody]{})
	launchers := from("pods", &corev1.PodList{})
	launchers.Labels = kubevirtv1.AppLabel + "=virt-launcher"
	failures := from("events", &corev1.EventList{})
	failures.Fields = "involvedObject.kind=Service,type=" + corev1.EventTypeWarning
	hosts := from("nodes", &corev1.NodeList{})
	hosts.Optional = apierrors.IsForbidden // an installation with Roles only
	serviceCIDRs := from("servicecidrs", &networkingv1.ServiceCIDRList{})
	serviceCIDRs.Optional = func(err error) bool {
		return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) // Kubernetes serves them from 1.33 on
	}

	// Services and slices are not selected by label, so that a name clash or a removed label is seen.
	cache.share.reflectors = slices.Concat(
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
	cache.Reflectors = slices.Concat(
		cache.share.reflectors,
		reflector.NewGroup(vmis, namespaces, cache.VMIs, cache.readVMI),
		reflector.NewGroup(from("virtualmachines", &partialList[vmBody]{}), namespaces, cache.VMs, readVM),
		reflector.NewGroup(launchers, namespaces, cache.Launchers, readLauncher),
		reflector.NewGroup(failures, namespaces, cache.AllocationFailures, readFailure),
		reflector.NewGroup(hosts, nil, cache.Hosts, readHost),
		reflector.NewGroup(serviceCIDRs, nil, cache.serviceRanges, readServiceRanges),
		cache.watchPools(c),
	)
	return cache
}

// AssumeService puts the answer to a write in the cache.
func (c *Cache) AssumeService(service *corev1.Service) { assume(c.Services, service, c.readService) }

// AssumeSlice puts the answer to a write in the cache.
func (c *Cache) AssumeSlice(slice *discoveryv1.EndpointSlice) { assume(c.Slices, slice, c.readSlice) }

// AssumeEndpoints puts the answer to a write in the cache.
func (c *Cache) AssumeEndpoints(endpoints *model.CoreEndpoints) {
	assume(c.Endpoints, endpoints, c.readEndpoints)
}

func assume[O client.Object, T any](into *store.Store[T], answer O, read func(O) *T) {
	entry := store.Entry[T]{Value: read(answer), Version: answer.GetResourceVersion()}
	into.Assume(client.ObjectKeyFromObject(answer), entry)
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
	slice.TypeMeta, slice.ManagedFields = metav1.TypeMeta{}, nil
	shareEndpoints(slice)
	return slice
}

// TwinOf returns the name of the twin that a slice belongs to, even if its label was removed.
func TwinOf(slice *discoveryv1.EndpointSlice) string {
	return cmp.Or(names.TwinPrefix(slice.Name), names.TwinPrefix(slice.Labels[discoveryv1.LabelServiceName]))
}

func (c *Cache) readEndpoints(endpoints *model.CoreEndpoints) *model.EndpointsObject {
	if !c.share.covers(endpoints.Namespace) {
		return nil
	}
	endpoints.Namespace = intern(endpoints.Namespace)
	return model.NewEndpointsObject(endpoints)
}

func readLauncher(pod *corev1.Pod) *model.Launcher {
	pod.Namespace, pod.Spec.NodeName = intern(pod.Namespace), intern(pod.Spec.NodeName)
	return model.NewLauncher(pod)
}

func readFailure(event *corev1.Event) *AllocationFailure {
	const metalLBReason, kubeVIPReason = "AllocationFailed", "SyncLoadBalancerFailed"
	if event.Reason != metalLBReason && event.Reason != kubeVIPReason {
		return nil
	}
	about := event.InvolvedObject
	if about.Kind != "Service" || about.Namespace != event.Namespace || names.TwinPrefix(about.Name) == "" {
		return nil
	}
	return &AllocationFailure{
		Twin: store.Key{Namespace: about.Namespace, Name: about.Name}, TwinUID: about.UID,
		Time: cmp.Or(event.LastTimestamp.Time, event.CreationTimestamp.Time), Message: event.Message,
	}
}
