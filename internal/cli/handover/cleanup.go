package handover

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kvfleet/kvfleet/internal/writer"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// shutdownWait is how long replicas that were just stopped may take to leave.
const shutdownWait = 20 * time.Second

// CleanupOptions say how far Cleanup goes.
type CleanupOptions struct {
	// DeleteTwins also deletes the installation's twins, which ends their traffic and frees their addresses.
	DeleteTwins bool
	// IgnoreUnreachable deletes the Leases even if a tenant could not be cleaned.
	IgnoreUnreachable bool
	DryRun            bool
}

// Cleaned counts what Cleanup removed. Scripts read its JSON, so fields may be added but not changed.
type Cleaned struct {
	// Services lost kvfleet's finalizer and conditions.
	Services     int `json:"services"`
	TwinsKept    int `json:"twinsKept"`
	TwinsDeleted int `json:"twinsDeleted"`
	Leases       int `json:"leases"`
	// Skipped are the tenants whose Services may still have the finalizer.
	Skipped []Skipped `json:"skipped"`
}

// Cleanup removes what a stopped installation leaves behind. The Leases go last, since they hold the
// list of tenants and the settings that a second run needs.
func (s *Selection) Cleanup(ctx context.Context, options CleanupOptions) (done Cleaned, err error) {
	if !options.DryRun {
		if err := s.awaitShutdown(ctx); err != nil {
			return done, err
		}
	}
	namespaces := sets.New[string]() // of all reported tenants, departed ones too
	for _, id := range s.Fleet.IDs() {
		namespaces.Insert(s.InfraIDOf(id).Namespace)
	}
	twins, err := s.ListHeld(ctx, sets.List(namespaces)...)
	if err != nil {
		return done, err
	}
	byService := map[servedBy]*corev1.Service{}
	for _, twin := range twins {
		if origin, isTwin := names.OriginOf(twin); isTwin {
			byService[servedBy{origin.InfraID.Namespace, names.FirstName(twin)}] = twin
		}
	}
	// A Service shows its address for as long as its twin stays. Whether the twins go is known only once
	// every tenant has answered, so the addresses may need a second round.
	first := options
	first.DeleteTwins = options.DeleteTwins && options.IgnoreUnreachable
	done.Services, _ = s.cleanTenants(ctx, byService, first)
	twinsGo := options.DeleteTwins && (len(s.Skipped) == 0 || options.IgnoreUnreachable)
	var lostSince map[tenant.ID]bool
	if twinsGo && !first.DeleteTwins && !options.DryRun {
		_, lostSince = s.cleanTenants(ctx, byService, options)
	}
	done.Skipped = s.Skipped
	complete := len(s.Skipped) == 0 || options.IgnoreUnreachable
	writer := &writer.Writer{Client: s.Infra, Target: kube.Infra, DryRun: options.DryRun}
	for _, twin := range twins {
		switch origin, _ := names.OriginOf(twin); {
		case twin.Labels[names.InstanceLabel] != s.Instance:
		case !twinsGo || lostSince[origin.InfraID]:
			done.TwinsKept++
		default:
			if err := writer.Delete(ctx, twin); err != nil {
				return done, err
			}
			done.TwinsDeleted++
		}
	}
	if complete {
		done.Leases, err = s.removeLeases(ctx, writer)
	}
	return done, err
}

// cleanTenants counts the Services that it cleaned. It skips the tenants that fail, and returns their infra IDs.
func (s *Selection) cleanTenants(ctx context.Context, twins map[servedBy]*corev1.Service, options CleanupOptions) (services int, failed map[tenant.ID]bool) {
	cleaned, failed := make([]int, len(s.tenants)), map[tenant.ID]bool{}
	for i, err := range each(s.tenants, func(i int, t *fleetclient.Tenant) (err error) {
		cleaned[i], err = s.cleanTenant(ctx, t, twins, options)
		return err
	}) {
		if services += cleaned[i]; err != nil {
			failed[s.tenants[i].InfraID] = true
			s.skip(s.tenants[i], err.Error())
		}
	}
	return services, failed
}

func (s *Selection) awaitShutdown(ctx context.Context) error {
	var running []string
	err := wait.PollUntilContextTimeout(ctx, pollInterval, shutdownWait, true, func(context.Context) (bool, error) {
		fleet, unseen, err := s.ReadFleet(ctx)
		if err := cmp.Or(err, unseen); err != nil {
			return false, err
		}
		running = nil
		for _, replica := range fleet.Replicas {
			running = append(running, replica.ID)
		}
		return len(running) == 0, nil
	})
	if err != nil && len(running) > 0 {
		return fmt.Errorf("kvfleet still runs as %s, and would put everything back; scale its Deployment to 0 first", text.List(running, 5))
	}
	return err
}

// servedBy finds a Service's twin, whatever that is called.
type servedBy struct{ namespace, firstName string }

func (s *Selection) cleanTenant(ctx context.Context, t *fleetclient.Tenant, twins map[servedBy]*corev1.Service, options CleanupOptions) (cleaned int, err error) {
	conn, err := s.Connect(ctx, t)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	lease := conn.KCCMLease()
	kccmRuns := lease != nil && time.Now().Before(lease.Expiry)
	for _, service := range conn.Services.All() {
		twin := twins[servedBy{t.InfraID.Namespace, service.Twin}]
		if !leftBehind(service, twin, s.Instance, t.Takeover == names.HandBack && !kccmRuns) {
			continue
		}
		if cleaned++; options.DryRun {
			continue
		}
		// The finalizer goes first, because the conditions are how a second run knows the Service.
		if !kccmRuns { // or it is that controller's finalizer too
			if err := liftFinalizer(ctx, conn.GetClient(), service); err != nil {
				return cleaned, err
			}
		}
		addressGoes := options.DeleteTwins && twin != nil && twin.Labels[names.InstanceLabel] == s.Instance
		if err := clearStatus(ctx, conn.GetClient(), service, addressGoes); err != nil {
			return cleaned, err
		}
	}
	return cleaned, nil
}

// leftBehind reports whether this installation served the Service. The finalizer alone does not tell,
// because every cloud controller uses the same. twin may be nil.
func leftBehind(service *model.Service, twin *corev1.Service, instance string, handedToNobody bool) bool {
	switch {
	case twin == nil:
		return len(service.Conditions) > 0
	case twin.Labels[names.InstanceLabel] == "":
		return len(service.Conditions) > 0 || handedToNobody && service.HasFinalizer
	default:
		return twin.Labels[names.InstanceLabel] == instance
	}
}

func liftFinalizer(ctx context.Context, c client.Client, service *model.Service) error {
	patch := fmt.Appendf(nil, `{"metadata":{"$deleteFromPrimitiveList/finalizers":[%q]}}`, names.Finalizer)
	return client.IgnoreNotFound(c.Patch(ctx, objectOf(service), client.RawPatch(types.StrategicMergePatchType, patch)))
}

// clearStatus removes kvfleet's conditions, and the address if asked to.
func clearStatus(ctx context.Context, c client.Client, service *model.Service, addressToo bool) error {
	address := ""
	if addressToo {
		address = `"loadBalancer":{"ingress":null},`
	}
	patch := fmt.Appendf(nil, `{"status":{%s"conditions":[{"type":%q,"$patch":"delete"},{"type":%q,"$patch":"delete"}]}}`, address, names.ReadyCondition, names.DegradedCondition)
	return client.IgnoreNotFound(c.Status().Patch(ctx, objectOf(service), client.RawPatch(types.StrategicMergePatchType, patch)))
}

func objectOf(service *model.Service) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: service.Key.Namespace, Name: service.Key.Name}}
}

func (s *Selection) removeLeases(ctx context.Context, writer *writer.Writer) (removed int, err error) {
	var all []coordinationv1.Lease
	for _, which := range []client.ListOption{client.MatchingLabels{names.InstanceLabel: s.Instance}, client.MatchingFields{"metadata.name": settings.LeaseName(s.Instance)}} {
		var list coordinationv1.LeaseList
		if err := s.Infra.List(ctx, &list, client.InNamespace(s.LeaseNamespace), which); err != nil {
			return 0, fmt.Errorf("list the Leases: %w", err)
		}
		all = append(all, list.Items...)
	}
	for i := range all {
		if err := writer.Delete(ctx, &all[i]); err != nil {
			return i, err
		}
	}
	return len(all), nil
}
