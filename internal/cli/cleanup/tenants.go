package cleanup

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/selection"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// cleanTenants counts the Services that it cleaned. It skips the tenants that fail, and returns their infra IDs.
func (c *cleaner) cleanTenants(ctx context.Context, twinsGo bool) (services int, failed sets.Set[tenant.ID]) {
	cleaned := make([]int, len(c.Selected))
	errs := selection.Each(c.Selected, func(i int, t *fleetclient.Tenant) (err error) {
		cleaned[i], err = c.cleanTenant(ctx, t, twinsGo)
		return err
	})
	failed = sets.New[tenant.ID]()
	for i, err := range errs {
		services += cleaned[i]
		if err != nil {
			failed.Insert(c.Selected[i].InfraID)
			c.Skip(c.Selected[i], err.Error())
		}
	}
	return services, failed
}

func (c *cleaner) cleanTenant(ctx context.Context, t *fleetclient.Tenant, twinsGo bool) (cleaned int, err error) {
	conn, err := c.Connect(ctx, t)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	lease := conn.ObserveKCCMLease(ctx)
	kccmRuns := lease != nil && time.Now().Before(lease.Expiry)
	handedToNobody := t.Takeover == names.HandBack && !kccmRuns

	for _, service := range conn.Services.All() {
		twin := c.twins[twinKey{t.InfraID.Namespace, service.Twin}]
		if !servedBy(c.Instance, service, twin, handedToNobody) {
			continue
		}
		cleaned++
		if c.options.DryRun {
			continue
		}
		// The finalizer goes first, because a second run knows the Service by its conditions.
		// A cloud-provider-kubevirt that runs uses the same finalizer, so it then stays.
		if !kccmRuns {
			if err := liftFinalizer(ctx, conn.GetClient(), service); err != nil {
				return cleaned, err
			}
		}
		addressGoes := twinsGo && twin != nil && twin.Labels[names.InstanceLabel] == c.Instance
		if err := ClearStatus(ctx, conn.GetClient(), service, addressGoes); err != nil {
			return cleaned, err
		}
	}
	return cleaned, nil
}

// servedBy reports whether this installation served the Service. The finalizer alone does not show that,
// because every cloud controller uses the same one. twin may be nil.
func servedBy(instance string, service *model.Service, twin *corev1.Service, handedToNobody bool) bool {
	hasConditions := len(service.Conditions) > 0
	if twin == nil {
		return hasConditions
	}
	if mark := twin.Labels[names.InstanceLabel]; mark != "" {
		return mark == instance
	}
	finalizerIsOrphaned := handedToNobody && service.HasFinalizer
	return hasConditions || finalizerIsOrphaned
}

func liftFinalizer(ctx context.Context, c client.Client, service *model.Service) error {
	patch := strategicPatch(`{"metadata":{"$deleteFromPrimitiveList/finalizers":[%q]}}`, names.Finalizer)
	return client.IgnoreNotFound(c.Patch(ctx, objectOf(service), patch))
}

// ClearStatus removes kvfleet's conditions from a tenant's Service, and its address if asked to.
func ClearStatus(ctx context.Context, c client.Client, service *model.Service, addressToo bool) error {
	address := ""
	if addressToo {
		address = `"loadBalancer":{"ingress":null},`
	}
	patch := strategicPatch(`{"status":{%s"conditions":[{"type":%q,"$patch":"delete"},{"type":%q,"$patch":"delete"}]}}`,
		address, names.ReadyCondition, names.DegradedCondition)
	return client.IgnoreNotFound(c.Status().Patch(ctx, objectOf(service), patch))
}

func strategicPatch(format string, args ...any) client.Patch {
	return client.RawPatch(types.StrategicMergePatchType, fmt.Appendf(nil, format, args...))
}

func objectOf(service *model.Service) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: service.Key.Namespace, Name: service.Key.Name}}
}
