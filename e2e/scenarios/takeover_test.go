package scenarios

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// kccmLease is the duration of the Lease that these tests write for cloud-provider-kubevirt (KCCM).
const kccmLease = 2 * time.Second

func kccmStopped(tenant *lab.Tenant) {
	tenant.SetCloudControllerLease(time.Now().Add(-time.Hour), kccmLease)
}

// kccmRenews is a Check only so that the Lease is renewed for as long as other checks are polled. The
// holder's clock is an hour slow, which must make no difference.
func kccmRenews(tenant *lab.Tenant) lab.Check {
	return func() error {
		tenant.SetCloudControllerLease(time.Now().Add(-time.Hour), 5*kccmLease)
		return nil
	}
}

func optIn(tenant *lab.Tenant) {
	tenant.EditCluster(annotate[*clusterv1.Cluster]("kvfleet.io/takeover", "true"))
}

// This tenant has a whole API server, so that its Lease is really in kube-system, where the
// documented Role applies. It would see other tests' Services, so the test is not parallel.
func TestClusterWideFleetStandsByUntilTheOperatorOptsIn(t *testing.T) {
	f := sharedLab(t).NewFleet(t)
	f.ClusterWide = true
	tenant := f.BuildTenant(lab.TenantOptions{VMs: 1, Server: f.Lab.Tenants[1], Whole: true}).AnnounceByCluster()
	kccmStopped(tenant)
	web, joined := tenant.NewService("web").RunOn(tenant.VMs...), tenant.NewVM().Join(lab.Uninitialized)
	replica := f.Run()
	f.Eventually(replica.HasTenants(1, "standby"), tenant.HasEvent("TenantStandby", ""))
	f.Consistently(quiet, wrote(f.Infra), wrote(tenant.Proxy))

	optIn(tenant)
	f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs[0]), initialised(joined))
	f.Must(lab.Equal("forbidden in the tenant", tenant.Proxy.Denied(), nil))
}

func TestOptedInTenantWaitsWhileKCCMRenewsItsLease(t *testing.T) {
	s := newScene(t)
	renewing := kccmRenews(s.tenant)
	s.Must(renewing())
	replica := s.Run(defaults(s.Fleet, "takeover: true"))
	s.Eventually(renewing, replica.HasTenants(1, "standby"))
	s.Consistently(quiet, renewing, s.web.NoTwin)

	s.tenant.SetCloudControllerLease(time.Now(), kccmLease)
	s.Eventually(s.web.HasAddress)
}

func TestUnreadableLeaseMeansStandingBy(t *testing.T) {
	s := newScene(t)
	optIn(s.tenant)
	s.tenant.Proxy.Inject(
		lab.Status(http.StatusForbidden).When(func(r lab.Request) bool { return r.Resource == "leases" }),
	)
	s.Eventually(s.Run().HasTenants(1, "standby"))
	s.Consistently(quiet, s.web.NoTwin)

	s.tenant.Proxy.Up()
	s.Eventually(s.web.HasAddress)
}

func TestTenantsOfANamespaceAreTakenOverTogether(t *testing.T) {
	s := newScene(t)
	neighbour := s.NewTenant(1)
	elsewhere := s.BuildTenant(lab.TenantOptions{VMs: 1, Namespace: s.NewNamespace()}).AnnounceByCluster()
	kccmStopped(s.tenant)
	kccmStopped(neighbour)
	optIn(s.tenant)
	replica := s.Run()
	s.Eventually(replica.HasTenants(2, "standby"), elsewhere.NewService("web").HasAddress)
	s.Consistently(quiet, s.web.NoTwin)

	optIn(neighbour)
	s.Eventually(s.web.HasAddress, neighbour.NewService("web").HasAddress)
}

func TestStandingByStillFollowsVMsInOwnSlices(t *testing.T) {
	s := newScene(t).serve()
	s.Eventually(kccmRenews(s.tenant), s.replica.HasTenants(1, "standby"))
	s.web.RunOn(s.vms[2])
	s.vms[0].Migrate()
	s.vms[1].Delete()
	s.Eventually(s.web.RoutesTo(s.vms[0]))
}

func TestTwinAndSlicesOfKCCMAreAdoptedWithoutAGap(t *testing.T) {
	s := newScene(t, func(service *corev1.Service) { service.Finalizers = []string{finalizer} })
	twin := s.web.KCCMTwin()
	s.web.KCCMSlice(twin, s.vms[0])
	s.web.KCCMSlice(twin, s.vms[2]) // stale: no pod is there
	uninterrupted := s.web.Uninterrupted()
	kccmStopped(s.tenant)
	optIn(s.tenant)
	s.serve().Eventually(twinLabel(s.web, mark, s.Instance))
	for _, slice := range slicesOf(s.web) {
		s.Must(lab.Equal("manager of "+slice.Name, slice.Labels[discoveryv1.LabelManagedBy], "kvfleet.io"))
	}
	s.movePods(s.vms[1])
	s.Must(uninterrupted())

	s.web.Delete()
	s.Eventually(s.web.Gone, s.web.Parked)
}

func TestAdoptionKeepsWhatPlacedTheTwin(t *testing.T) {
	placement := func(service *corev1.Service) {
		service.Annotations = map[string]string{pool: "legacy", sharingKey: "as-written"}
		service.Spec.LoadBalancerIP, service.Spec.ExternalIPs = "203.0.113.77", []string{"192.0.2.53"}
	}
	s := newScene(t, placement)
	s.web.KCCMSlice(s.web.KCCMTwin(placement), s.vms[0])
	uninterrupted := s.web.Uninterrupted()
	config := defaults(s.Fleet, "services: {annotations: {metallb.io/address-pool: tenants}}")
	kept := lab.All(
		uninterrupted,
		twinAnnotation(s.web, pool, "legacy"),
		twinAnnotation(s.web, sharingKey, "as-written"),
		requestedIP(s.web, "203.0.113.77"),
		s.web.TwinHas(func(twin *corev1.Service) error {
			return lab.Equal("externalIPs", twin.Spec.ExternalIPs, []string{"192.0.2.53"})
		}),
	)
	s.serve(config).Eventually(twinLabel(s.web, mark, s.Instance), s.web.HasCondition(degraded, "PoolNotAllowed"), kept)

	s.restart(config)
	s.movePods(s.vms[2])
	s.Must(kept())
}

func TestAdoptedTwinKeepsItsPrimaryFamily(t *testing.T) {
	s := newScene(t, func(service *corev1.Service) { service.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol} })
	twin := s.web.KCCMTwin()
	s.Run()
	s.Eventually(s.web.HasCondition(degraded, "ImmutableField"), s.web.HasEvent("ImmutableField", "family"))
	s.Must(lab.Equal("UID of the twin", s.twin().UID, twin.UID))
}

func TestEndpointsControllerAloneFillsTheTwinsOfARunningKCCM(t *testing.T) {
	s := newScene(t)
	s.tenant.SetCloudControllerLease(time.Now(), time.Hour)
	twin := s.web.KCCMTwin()
	withSelector := s.tenant.NewService("with-selector").RunOn(s.vms...)
	withSelector.KCCMTwin(s.tenant.SelectWorkers)
	withoutTwin := s.tenant.NewService("without-twin").RunOn(s.vms...)
	s.tenant.NewVM().Join(lab.Uninitialized)
	s.Run("--controllers=endpoints")
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))
	s.movePods(s.vms[2])
	s.Consistently(
		quiet,
		untouched(s.Lab.Infra, twin),
		withSelector.RoutesTo(),
		withoutTwin.NoTwin,
		wrote(s.tenant.Proxy),
	)
}
