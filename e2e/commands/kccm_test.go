package commands

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const selectorManager = "endpointslice-controller.k8s.io"

// tenantOfKCCM returns a tenant with two workers whose cloud-provider-kubevirt has stopped.
func (f fleet) tenantOfKCCM() *lab.Tenant {
	tenant := f.BuildTenant(lab.TenantOptions{VMs: 2})
	for _, vm := range tenant.VMs {
		vm.CreateLauncherPod()
	}
	stopKCCM(tenant)
	return tenant
}

func runKCCM(tenant *lab.Tenant) { tenant.SetCloudControllerLease(time.Now(), time.Hour) }
func stopKCCM(tenant *lab.Tenant) {
	tenant.SetCloudControllerLease(time.Now().Add(-time.Hour), 2*time.Second)
}

// twinOfKCCM writes the twin as cloud-provider-kubevirt does: with a slice of the VMs, or with a
// selector if there are none.
func (f fleet) twinOfKCCM(service *lab.Service, vms ...*lab.VM) *lab.Service {
	if len(vms) == 0 {
		vms = service.Tenant.VMs
		service.KCCMTwin(service.Tenant.SelectWorkers)
	} else {
		service.KCCMSlice(service.KCCMTwin(), vms...)
	}
	f.Eventually(service.RoutesTo(vms...))
	return service
}

// leftTo holds when only that manager has slices of the twin, and nothing of kvfleet's remains.
func leftTo(manager string, service *lab.Service) lab.Check {
	return func() error {
		twin, err := service.Twin()
		if err != nil {
			return err
		}
		found, err := service.TwinSlices()
		if err != nil {
			return err
		}
		metas, managers := []metav1.ObjectMeta{twin.ObjectMeta}, map[string]bool{}
		for _, slice := range found {
			metas = append(metas, slice.ObjectMeta)
			managers[slice.Labels[discoveryv1.LabelManagedBy]] = true
			hasTargetRef := func(e discoveryv1.Endpoint) bool { return e.TargetRef != nil }
			if manager == lab.KCCMManager && slices.ContainsFunc(slice.Endpoints, hasTargetRef) {
				return fmt.Errorf("%s has a targetRef", slice.Name)
			}
		}
		endpoints := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Endpoints"}}
		fleet := service.Tenant.Fleet
		err = fleet.Lab.Infra.Get(fleet.Context(), client.ObjectKeyFromObject(twin), endpoints)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		if err == nil && manager != selectorManager {
			return errors.New("an Endpoints object is left that nobody keeps")
		}
		for _, meta := range append(metas, endpoints.ObjectMeta) {
			keys := fmt.Sprint(meta.Labels, meta.Annotations)
			if strings.Contains(keys, "kvfleet.io") || strings.Contains(keys, discoveryv1.LabelSkipMirror) {
				return fmt.Errorf("%s has %s", meta.Name, keys)
			}
		}
		return lab.All(
			func() error { return lab.Equal("managers", slices.Collect(maps.Keys(managers)), []string{manager}) },
			func() error {
				return lab.Equal("has a selector", len(twin.Spec.Selector) > 0, manager == selectorManager)
			},
		)()
	}
}
