//go:build bench

package bench

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// series are a controller's times beside two bounds for them.
//
// The floor makes a change and then writes the slice, straight to the API servers and as their
// administrator. No controller has so short a way, so the same is also timed through a relay.
type series struct{ took, floor, relayed samples }

func (s *series) add(more series) {
	s.took = append(s.took, more.took...)
	s.floor = append(s.floor, more.floor...)
	s.relayed = append(s.relayed, more.relayed...)
}

func (s *series) ratios(percentile int) figures {
	took := s.took.ms(percentile)
	return figures{"x-floor": took / s.floor.ms(percentile), "x-relay": took / s.relayed.ms(percentile)}
}

// medians gives the three medians with their ratios.
func (s *series) medians() figures {
	result := s.ratios(50)
	result["p50-ms"], result["floor-p50-ms"], result["relay-p50-ms"] = s.took.ms(50), s.floor.ms(50), s.relayed.ms(50)
	return result
}

// relay is a controller that computes nothing, since it is told what to write. It takes the hops
// that any controller must: it learns of a change from a watch, and writes as kvfleet's
// ServiceAccount, both through the lab's proxies.
type relay struct {
	world *world
	infra client.WithWatch
	// react is called with each object that changes while a sample is taken.
	react atomic.Pointer[func(client.Object)]
}

// newRelay has a proxy of its own, so that its requests are not counted as the controller's.
func (w *world) newRelay() *relay {
	config, err := w.Lab.Infra.ServiceAccountConfig(lab.SystemNamespace, "kvfleet")
	w.Must(err)
	return &relay{world: w, infra: w.clientOf(w.NewProxy(config))}
}

func (w *world) clientOf(proxy *lab.Proxy) client.WithWatch {
	config, err := clientcmd.RESTConfigFromKubeConfig(proxy.Kubeconfig())
	w.Must(err)
	config.QPS = -1
	c, err := client.NewWithWatch(config, client.Options{Scheme: lab.Scheme, Mapper: w.Lab.Infra.RESTMapper()})
	w.Must(err)
	return c
}

// watch follows a resource from now on, until stop is called or the lab ends.
func (r *relay) watch(through client.WithWatch, list client.ObjectList, namespace string) (stop func()) {
	ctx, stop := context.WithCancel(r.world.Context())
	r.world.Must(through.List(ctx, list, client.InNamespace(namespace), client.Limit(1)))
	open := func(version string) (watch.Interface, error) {
		return through.Watch(ctx, list, &client.ListOptions{
			Namespace: namespace, Raw: &metav1.ListOptions{ResourceVersion: version},
		})
	}
	version := list.GetResourceVersion()
	events, err := open(version)
	r.world.Must(err)
	go func() {
		// An API server closes a watch that falls behind a burst, as in a drain.
		for ; err == nil; events, err = open(version) {
			for event := range events.ResultChan() {
				object, isObject := event.Object.(client.Object)
				if !isObject { // an error, after which the wait for the relay's write fails
					return
				}
				version = object.GetResourceVersion()
				if react := r.react.Load(); react != nil {
					(*react)(object)
				}
			}
		}
	}()
	return stop
}

// write drops the managedFields as kvfleet does, which the floor's ordinary update does not.
func (r *relay) write(slice *discoveryv1.EndpointSlice) {
	slice.ManagedFields = []metav1.ManagedFieldsEntry{{}}
	if err := r.infra.Update(r.world.Context(), slice); err != nil && r.world.Context().Err() == nil {
		r.world.T.Errorf("the relay: %v", err)
	}
}

// timeUntilServed is the world's, with react in the place of a controller.
func (r *relay) timeUntilServed(workloads []*workload, change func(), react func(client.Object)) time.Duration {
	r.react.Store(&react)
	defer r.react.Store(nil)
	return r.world.timeUntilServed(workloads, change)
}

// copied is a workload of a tenant that nothing announces. The benchmark writes its slices.
type copied struct {
	*workload
	// slice is the infra slice that lists its last VM.
	slice *discoveryv1.EndpointSlice
}

// serveLike gives c copies of what the controller has written for a workload with as many VMs.
func (w *world) serveLike(c *copied, original *workload) {
	owner := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Tenant.Namespace, Name: c.TwinName()},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone},
	}
	w.Create(w.Lab.Infra, owner)
	for _, slice := range w.slicesOf(original) {
		labels := c.TwinLabels()
		labels[discoveryv1.LabelServiceName], labels[discoveryv1.LabelManagedBy] = owner.Name, "floor"
		slice.ObjectMeta = metav1.ObjectMeta{
			Namespace: owner.Namespace, Name: slice.Name, Labels: labels,
			OwnerReferences: []metav1.OwnerReference{
				*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("Service")),
			},
		}
		for i := range slice.Endpoints {
			endpoint := &slice.Endpoints[i]
			index := slices.IndexFunc(original.all, func(vm *lab.VM) bool { return vm.IPv4 == endpoint.Addresses[0] })
			pointAt(endpoint, c.all[index])
		}
		w.Create(w.Lab.Infra, slice)
		if slices.ContainsFunc(slice.Endpoints, c.isLast) {
			c.slice = slice
		}
	}
	c.slice.ResourceVersion, c.slice.ManagedFields = "", nil
	lab.EditStatus(w.Fleet, c.Tenant.Server, c.Namespace, c.Name, func(service *corev1.Service) {
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
	})
	w.awaitServed(c.workload)
}

func (c *copied) isLast(endpoint discoveryv1.Endpoint) bool {
	return endpoint.Addresses[0] == c.all[len(c.all)-1].IPv4
}

func pointAt(endpoint *discoveryv1.Endpoint, vm *lab.VM) {
	endpoint.Addresses, endpoint.NodeName = []string{vm.IPv4}, new(vm.Host)
	if endpoint.TargetRef != nil {
		endpoint.TargetRef.Name = vm.Name
	}
}

// followVMs points each endpoint of a slice of kvfleet's at the place where its VM is now.
func followVMs(slice *discoveryv1.EndpointSlice, vms []*lab.VM) *discoveryv1.EndpointSlice {
	for i := range slice.Endpoints {
		endpoint := &slice.Endpoints[i]
		index := slices.IndexFunc(vms, func(vm *lab.VM) bool { return vm.Name == endpoint.TargetRef.Name })
		pointAt(endpoint, vms[index])
	}
	return slice
}

func expectAt(vm *lab.VM, place lab.Place) {
	vm.Host, vm.IPv4, vm.IPv6 = place.Host, place.IPv4, place.IPv6
}
