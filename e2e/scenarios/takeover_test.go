package scenarios

import (
	"maps"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// kccmLease is the duration of the Lease that these tests write for cloud-provider-kubevirt (KCCM).
const kccmLease = 2 * time.Second

func kccmStopped(tenant *lab.Tenant) {
	tenant.SetCloudControllerLease(time.Now().Add(-time.Hour), kccmLease)
}

// kccmRenews is a Check only so that the Lease is renewed for as long as other checks are polled.
func kccmRenews(tenant *lab.Tenant) lab.Check {
	return func() error {
		tenant.SetCloudControllerLease(time.Now(), 5*kccmLease)
		return nil
	}
}

func optIn(tenant *lab.Tenant) {
	tenant.EditCluster(annotate[*clusterv1.Cluster]("kvfleet.io/takeover", "true"))
}

// kccmTwin creates the twin as KCCM would, and waits for its address.
func kccmTwin(service *lab.Service, edits ...func(*corev1.Service)) *corev1.Service {
	f, port := service.Tenant.Fleet, service.Spec.Ports[0]
	twin := &corev1.Service{ObjectMeta: objectMeta(f.Namespace, service.TwinName(), service.TwinLabels()), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: service.Spec.ExternalTrafficPolicy,
		Ports: []corev1.ServicePort{{Name: port.Name, Port: port.Port, TargetPort: intstr.FromInt32(port.NodePort)}},
	}}
	for _, edit := range edits {
		edit(twin)
	}
	f.Create(f.Lab.Infra, twin)
	f.Eventually(service.TwinHas(func(twin *corev1.Service) error { return lab.Equal("addresses", len(lab.Addresses(twin)), 1) }))
	return twinOf(service)
}

// kccmSlice creates a slice as KCCM's slice controller would: a random name and no targetRef.
func kccmSlice(service *lab.Service, twin *corev1.Service, vm *lab.VM) {
	labels := service.TwinLabels()
	maps.Copy(labels, map[string]string{discoveryv1.LabelServiceName: twin.Name, discoveryv1.LabelManagedBy: "kubevirt-eps-controller"})
	vm.Tenant.Fleet.Create(vm.Tenant.Fleet.Lab.Infra, &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: twin.Namespace, GenerateName: twin.Name, Labels: labels,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(twin, corev1.SchemeGroupVersion.WithKind("Service"))},
		},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: &twin.Spec.Ports[0].Name, Port: &twin.Spec.Ports[0].TargetPort.IntVal}},
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{vm.IPv4}, NodeName: &vm.Host}},
	})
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
	s.tenant.Proxy.Inject(lab.Status(http.StatusForbidden).When(func(r lab.Request) bool { return r.Resource == "leases" }))
	s.Eventually(s.Run().HasTenants(1, "standby"))
	s.Consistently(quiet, s.web.NoTwin)

	s.tenant.Proxy.Up()
	s.Eventually(s.web.HasAddress)
}

func TestTenantsOfANamespaceAreTakenOverTogether(t *testing.T) {
	s := newScene(t)
	neighbour := s.NewTenant(0)
	elsewhere := s.BuildTenant(lab.TenantOptions{Namespace: s.NewNamespace()}).AnnounceByCluster()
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
	twin := kccmTwin(s.web)
	kccmSlice(s.web, twin, s.vms[0])
	kccmSlice(s.web, twin, s.vms[2]) // stale: no pod is there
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
	s.Eventually(s.web.Gone, s.web.NoTwin)
}

func TestAdoptionKeepsWhatPlacedTheTwin(t *testing.T) {
	placement := func(service *corev1.Service) {
		service.Annotations = map[string]string{pool: "legacy", sharingKey: "as-written"}
		service.Spec.LoadBalancerIP, service.Spec.ExternalIPs = "203.0.113.77", []string{"192.0.2.53"}
	}
	s := newScene(t, placement)
	kccmSlice(s.web, kccmTwin(s.web, placement), s.vms[0])
	uninterrupted := s.web.Uninterrupted()
	config := defaults(s.Fleet, "services: {annotations: {metallb.io/address-pool: tenants}}")
	kept := lab.All(uninterrupted, twinAnnotation(s.web, pool, "legacy"), twinAnnotation(s.web, sharingKey, "as-written"), requestedIP(s.web, "203.0.113.77"),
		s.web.TwinHas(func(twin *corev1.Service) error {
			return lab.Equal("externalIPs", twin.Spec.ExternalIPs, []string{"192.0.2.53"})
		}))
	s.serve(config).Eventually(twinLabel(s.web, mark, s.Instance), s.web.HasCondition(degraded, "PoolNotAllowed"), kept)

	s.restart(config)
	s.movePods(s.vms[2])
	s.Must(kept())
}

func TestAdoptedTwinKeepsItsPrimaryFamily(t *testing.T) {
	s := newScene(t, func(service *corev1.Service) { service.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol} })
	twin := kccmTwin(s.web)
	s.Run()
	s.Eventually(s.web.HasCondition(degraded, "ImmutableField"), s.web.HasEvent("ImmutableField", "family"))
	s.Must(lab.Equal("UID of the twin", s.twin().UID, twin.UID))
}

func TestEndpointsControllerAloneFillsTheTwinsOfARunningKCCM(t *testing.T) {
	s := newScene(t)
	s.tenant.SetCloudControllerLease(time.Now(), time.Hour)
	twin := kccmTwin(s.web)
	withSelector := s.tenant.NewService("with-selector").RunOn(s.vms...)
	kccmTwin(withSelector, func(twin *corev1.Service) { twin.Spec.Selector = workersOf(s.tenant) })
	withoutTwin := s.tenant.NewService("without-twin").RunOn(s.vms...)
	s.tenant.NewVM().Join(lab.Uninitialized)
	s.Run("--controllers=endpoints")
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))
	s.movePods(s.vms[2])
	s.Consistently(quiet, untouched(s.Lab.Infra, twin), withSelector.RoutesTo(), withoutTwin.NoTwin, wrote(s.tenant.Proxy))
}
