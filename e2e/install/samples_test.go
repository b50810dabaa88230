package install

import (
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func runWithSample(f *lab.Fleet, sample string) {
	f.Run("--config=" + filepath.Join(f.Lab.Root, "config", "samples", sample))
}

func TestCozystackSampleServesItsTenants(t *testing.T) {
	f := newFleet(t)
	tenant := f.BuildTenant(lab.TenantOptions{Name: "kubernetes-shop", VMs: 2})
	tenant.PutSecret("kubernetes-shop-admin-kubeconfig", "super-admin.svc", tenant.Proxy.Kubeconfig(), nil)
	tenant.CreateCluster()
	web := tenant.NewService("web", lab.ClusterPolicy)
	runWithSample(f, "cozystack.yaml")
	f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs...), web.TwinHas(func(twin *corev1.Service) error {
		return lab.Equal("the application", twin.Labels["apps.cozystack.io/application.name"], "shop")
	}))
}

func TestKubermaticSampleServesItsTenants(t *testing.T) {
	f := newFleet(t)
	tenant := f.BuildTenant(lab.TenantOptions{Name: "x7k2p", Namespace: f.AddNamespace("cluster-x7k2p"), VMs: 2})
	tenant.PutSecret("internal-admin-kubeconfig", "kubeconfig", tenant.Proxy.Kubeconfig(), nil)
	web := tenant.NewService("web").RunOn(tenant.VMs[0])
	runWithSample(f, "kubermatic.yaml")
	f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs[0]))
}
