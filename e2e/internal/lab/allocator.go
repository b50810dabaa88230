package lab

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// unallocatedPort names a first port whose Service the allocator passes over.
const unallocatedPort = "unallocated"

// Unallocated is an edit for NewService: the twin gets no address until Allocate.
func Unallocated(service *corev1.Service) { service.Spec.Ports[0].Name = unallocatedPort }

// Allocate gives the twin a fresh address.
func (s *Service) Allocate() {
	s.Tenant.Fleet.T.Helper()
	s.EditTwinStatus(s.Tenant.Fleet.Lab.assignAddresses)
}

// StartAllocator stands in for MetalLB. It never hands out an address twice, so a twin that was
// deleted and made again shows by its new address.
func (l *Lab) StartAllocator() error {
	var ctx context.Context
	ctx, l.stopAllocator = context.WithCancel(l.ctx)
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](pollInterval/10, 10*pollInterval)
	queue := workqueue.NewTypedRateLimitingQueue(backoff)
	enqueue := func(object any) { queue.Add(cache.MetaObjectToName(object.(*corev1.Service)).String()) }
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(l.Infra.Clientset.CoreV1().RESTClient(), "services", "",
			fields.Everything()),
		ObjectType: &corev1.Service{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: enqueue, UpdateFunc: func(_, object any) { enqueue(object) },
		},
	})
	go func() {
		informer.RunWithContext(ctx)
		queue.ShutDown()
	}()
	for range 4 {
		go func() {
			for key, closed := queue.Get(); !closed; key, closed = queue.Get() {
				object, exists, _ := store.GetByKey(key)
				if exists && l.allocate(object.(*corev1.Service)) != nil {
					queue.AddRateLimited(key)
				}
				queue.Done(key)
			}
		}()
	}
	if !cache.WaitForCacheSync(l.ctx.Done(), informer.HasSynced) {
		return l.ctx.Err()
	}
	return nil
}

func (l *Lab) allocate(service *corev1.Service) error {
	waits := service.Spec.Type == corev1.ServiceTypeLoadBalancer && len(service.Status.LoadBalancer.Ingress) == 0
	if !waits || service.Spec.Ports[0].Name == unallocatedPort {
		return nil
	}
	service = service.DeepCopy()
	l.assignAddresses(service)
	return l.Infra.Status().Update(l.ctx, service)
}

func (l *Lab) assignAddresses(service *corev1.Service) {
	service.Status.LoadBalancer.Ingress = nil
	n := l.allocated.Add(1)
	for i, family := range service.Spec.IPFamilies {
		ip := fmt.Sprintf("198.18.%d.%d", n/256, n%256)
		if family == corev1.IPv6Protocol {
			ip = fmt.Sprintf("2001:db8::%x", n)
		}
		if i == 0 && service.Spec.LoadBalancerIP != "" {
			ip = service.Spec.LoadBalancerIP
		}
		service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress,
			corev1.LoadBalancerIngress{IP: ip})
	}
}
