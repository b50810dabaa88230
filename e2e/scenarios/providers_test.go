package scenarios

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// Cluster-wide tests are not parallel: they would serve the other tests' tenants.
func TestClusterWideFleetOnboardsTenantsOfNewNamespaces(t *testing.T) {
	f := sharedLab(t).NewFleet(t)
	f.ClusterWide = true
	replica := f.Run("--shards=16")
	f.Eventually(replica.Ready, replica.Reports(16, "kvfleet_shards_owned"))

	byCluster := f.BuildTenant(lab.TenantOptions{Namespace: f.NewNamespace(), VMs: 1}).AnnounceByCluster()
	bySecret := f.BuildTenant(lab.TenantOptions{Namespace: f.NewNamespace(), VMs: 1}).AnnounceBySecret()
	for _, tenant := range []*lab.Tenant{byCluster, bySecret} {
		web := tenant.NewService("web").RunOn(tenant.VMs...)
		f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs...), tenant.HasEvent("TenantEngaged", ""))
		tenant.VMs[0].Migrate()
		f.Eventually(web.RoutesTo(tenant.VMs...))
		web.Delete()
		f.Eventually(web.Gone, web.Parked)
		f.Must(lab.Equal("forbidden in the tenant", tenant.Proxy.Denied(), nil))
	}
	f.Eventually(replica.HasTenants(2, "engaged"))
	f.Must(lab.Equal("forbidden in the infra cluster", f.Infra.Denied(), nil))
}

func TestClusterIsServedOnceItsSecretExists(t *testing.T) {
	f := newFleet(t)
	tenant := f.BuildTenant(lab.TenantOptions{VMs: 1})
	web := tenant.NewService("web").RunOn(tenant.VMs...)
	tenant.CreateCluster()
	replica := f.Run()
	f.Eventually(replica.Reports(1, "kvfleet_tenants"), replica.HasTenants(0, "engaged"))

	tenant.PublishKubeconfig(tenant.Proxy.Kubeconfig())
	f.Eventually(web.RoutesTo(tenant.VMs...))
	f.Must(lab.Has(f.Lab.Infra, tenant.Namespace, tenant.Name, func(cluster *clusterv1.Cluster) error {
		return lab.Equal("finalizers of the Cluster", cluster.Finalizers, nil)
	})())
	f.Must(lab.Equal("owners of the twin", twinOf(web).OwnerReferences, nil))
}

func TestOnlyKubevirtClustersAndLabelledSecretsAreTenants(t *testing.T) {
	s := newScene(t)
	otherProvider := s.BuildTenant(lab.TenantOptions{}).AnnounceByCluster(func(cluster *clusterv1.Cluster) {
		cluster.Spec.InfrastructureRef.Kind = "AWSCluster"
	})
	switchedOff := s.BuildTenant(lab.TenantOptions{})
	switchedOff.PutSecret(
		switchedOff.Name,
		"kubeconfig",
		switchedOff.Proxy.Kubeconfig(),
		map[string]string{lab.KubeconfigLabel: "false"},
	)
	s.serve()
	s.Consistently(
		quiet,
		s.replica.Reports(1, "kvfleet_tenants"),
		uncontacted(otherProvider.Proxy),
		uncontacted(switchedOff.Proxy),
	)
}

func TestSecretNamesItsTenantByLabel(t *testing.T) {
	f := newFleet(t)
	tenant := f.BuildTenant(lab.TenantOptions{VMs: 1})
	tenant.PutSecret(
		"any-name",
		"kubeconfig",
		tenant.Proxy.Kubeconfig(),
		map[string]string{lab.KubeconfigLabel: "true", lab.ClusterNameLabel: tenant.Name},
	)
	web := tenant.NewService("web").RunOn(tenant.VMs...)
	f.Run()
	f.Eventually(web.RoutesTo(tenant.VMs...), twinLabel(web, lab.ClusterNameLabel, tenant.Name))
}

func TestTenantFoundTwiceIsOneTenantWithTheClustersKubeconfig(t *testing.T) {
	s := newScene(t)
	decoy := s.BuildTenant(lab.TenantOptions{Name: s.tenant.Name}).AnnounceBySecret()
	s.serve()
	s.Consistently(
		quiet,
		s.replica.Reports(1, "kvfleet_tenants"),
		s.web.RoutesTo(s.vms[:2]...),
		uncontacted(decoy.Proxy),
	)
}

func TestRecreatedClusterIsTheSameTenant(t *testing.T) {
	s := newScene(t).serve()
	uninterrupted := s.web.Uninterrupted()
	s.tenant.DeleteCluster()
	s.Eventually(s.replica.HasTenants(0, "engaged"))
	s.tenant.CreateCluster()
	s.movePods(s.vms[2])
	s.Must(uninterrupted())
}

func TestClusterBeingDeletedIsStillServed(t *testing.T) {
	s := newScene(t)
	s.tenant.EditCluster(func(cluster *clusterv1.Cluster) { cluster.Finalizers = []string{clusterv1.ClusterFinalizer} })
	s.tenant.DeleteCluster()
	s.serve().movePods(s.vms[2])
}

func TestPausedClusterIsServed(t *testing.T) {
	t.Parallel()
	for name, pause := range map[string]func(*clusterv1.Cluster){
		"by its spec": func(cluster *clusterv1.Cluster) { cluster.Spec.Paused = new(true) },
		"by an annotation": func(cluster *clusterv1.Cluster) {
			cluster.Annotations = map[string]string{clusterv1.PausedAnnotation: ""}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t).serve()
			s.tenant.EditCluster(pause)
			s.web.RunOn(s.vms[1:]...)
			late := s.tenant.NewService("late")
			s.Eventually(s.web.RoutesTo(s.vms[1:]...), late.HasAddress)

			// A replica that starts during the pause has certainly seen it.
			s.replica.Stop()
			s.web.RunOn(s.vms[0])
			s.Run()
			s.Eventually(s.web.RoutesTo(s.vms[0]))
		})
	}
}

func TestClusterSelectorLeavesOtherTenantsAlone(t *testing.T) {
	s := newScene(t)
	s.tenant.EditCluster(label[*clusterv1.Cluster]("tier", "gold"))
	byCluster, bySecret := s.NewTenant(0), s.BuildTenant(lab.TenantOptions{VMs: 1}).AnnounceBySecret()
	s.serve("--cluster-selector=tier=gold")
	s.Consistently(quiet, uncontacted(byCluster.Proxy), uncontacted(bySecret.Proxy))

	lab.Edit(s.Fleet, s.Lab.Infra, bySecret.Namespace, bySecret.Name, label[*corev1.Secret]("tier", "gold"))
	s.Eventually(bySecret.NewService("web").HasAddress)

	s.tenant.EditCluster(label[*clusterv1.Cluster]("tier", "silver"))
	s.Eventually(s.replica.HasTenants(1, "engaged"))
	s.Infra.ResetRequests()
	s.web.RunOn(s.vms[2])
	s.vms[0].Migrate()
	s.Consistently(quiet, wrote(s.Infra))
}

func TestNamespacesFlagConfinesEveryRequest(t *testing.T) {
	s := newScene(t)
	outside := s.BuildTenant(lab.TenantOptions{Namespace: s.NewNamespace()}).AnnounceByCluster()
	s.serve("--namespaces=" + s.Namespace)
	s.Consistently(quiet, uncontacted(outside.Proxy))
	s.Must(
		lab.Equal(
			"requests outside the namespace",
			s.Infra.Requests().Unscheduled().Without("", "nodes", "servicecidrs").Where(func(r lab.Request) bool {
				return r.Namespace != s.Namespace
			}),
			nil,
		),
	)
}

func TestClusterAPIMayArriveLaterAndServeOnlyV1beta1(t *testing.T) {
	t.Parallel()
	f := plainLab(t).NewFleet(t)
	replica := f.Run()
	f.Eventually(
		replica.Ready,
		f.BuildTenant(lab.TenantOptions{VMs: 1}).AnnounceBySecret().NewService("web").HasAddress,
	)

	f.Must(f.Lab.Infra.InstallClusterAPI("v1beta1"))
	tenant := f.BuildTenant(lab.TenantOptions{VMs: 1})
	tenant.PublishKubeconfig(tenant.Proxy.Kubeconfig())
	// Unstructured, because the Go types of v1beta1 are deprecated.
	cluster := &unstructured.Unstructured{}
	f.Must(
		cluster.UnmarshalJSON(
			[]byte(`{"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "Cluster", "spec": {"infrastructureRef":
		{"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": "KubevirtCluster", "name": "any"}}}`),
		),
	)
	cluster.SetNamespace(tenant.Namespace)
	cluster.SetName(tenant.Name)
	f.Create(f.Lab.Infra, cluster)
	f.Within(2*lab.Patience, tenant.NewService("web").RunOn(tenant.VMs...).RoutesTo(tenant.VMs...))
}

func TestClustersAndSecretsMayLiveInAManagementCluster(t *testing.T) {
	f := newFleet(t)
	inInfra := f.NewTenant(0)
	management := f.StartManagementCluster()
	byCluster, bySecret := f.NewTenant(1), f.BuildTenant(lab.TenantOptions{VMs: 1}).AnnounceBySecret()
	f.Run()
	for _, tenant := range []*lab.Tenant{byCluster, bySecret} {
		web := tenant.NewService("web").RunOn(tenant.VMs...)
		f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs...), tenant.HasEvent("TenantEngaged", ""))
	}
	f.Must(lab.All(uncontacted(inInfra.Proxy), wrote(management))())
}
