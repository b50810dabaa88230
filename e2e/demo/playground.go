package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// migrateAnnotation on a VMI asks the demo for a migration, in place of virtctl.
const migrateAnnotation = "migrate"

const invitation = `
The lab stays up until Ctrl-C. It gives each new LoadBalancer Service a pod on vm-3, and migrates a
VM that is annotated as below. In another terminal:

  export KUBECONFIG=%s
  TENANT=%s

  kubectl -n team-a get services,endpointslices,virtualmachineinstances
  kubectl -n team-a annotate virtualmachineinstance vm-1 %s=now
  bin/kvfleet explain team-a/shop default/web
  kubectl --kubeconfig $TENANT create service loadbalancer api --tcp=443
  kubectl --kubeconfig $TENANT describe service api
  bin/kvfleet explain team-a/shop default/api
  bin/kvfleet status
  bin/kvfleet services
  curl %s/metrics
  tail -f %s
`

// play stands in for KubeVirt, the tenant's controllers and the allocator until ctx ends.
func (s *story) play(ctx context.Context) {
	s.Must(s.Lab.StartAllocator())
	fmt.Fprintf(s.out, invitation, s.Lab.Infra.Kubeconfig, s.tenant.Server.Kubeconfig, migrateAnnotation,
		s.replica.MetricsURL, s.replica.LogPath)
	withPods := sets.New(s.web.UID)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		s.migrateAnnotatedVMs(ctx)
		s.runPodsOfNewServices(ctx, withPods)
	}, 250*time.Millisecond)
}

func (s *story) migrateAnnotatedVMs(ctx context.Context) {
	for _, vm := range s.tenant.VMs {
		var vmi kubevirtv1.VirtualMachineInstance
		err := s.Lab.Infra.Get(ctx, client.ObjectKey{Namespace: s.tenant.VMNamespace, Name: vm.Name}, &vmi)
		if err == nil && vmi.Annotations[migrateAnnotation] != "" {
			vm.Edit(func(vmi *lab.VMI) { delete(vmi.Annotations, migrateAnnotation) })
			vm.Migrate()
		}
	}
}

func (s *story) runPodsOfNewServices(ctx context.Context, withPods sets.Set[types.UID]) {
	var services corev1.ServiceList
	s.Must(s.tenant.Server.List(ctx, &services))
	for _, service := range services.Items {
		if service.Spec.Type == corev1.ServiceTypeLoadBalancer && !withPods.Has(service.UID) {
			withPods.Insert(service.UID)
			(&lab.Service{Service: &service, Tenant: s.tenant}).RunOn(s.tenant.VMs[2])
		}
	}
}
