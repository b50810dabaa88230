package policy

import (
	"path/filepath"
	"testing"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const samples = "../../config/samples/"

func TestSamples(t *testing.T) {
	tests := map[string]struct {
		id   string
		want func(*Policy)
	}{
		"cluster-api.yaml": {"team-a/production", func(p *Policy) {
			p.Services.Annotations = map[string]string{"metallb.io/address-pool": "tenants"}
			p.Services.AllowedPools, p.Services.MaxLoadBalancers = []string{"public"}, 50
			p.Services.AllowedAddresses = cidrs("192.0.2.10/32", "192.0.2.16/28")
		}},
		"cozystack.yaml": {"tenant-root/kubernetes-shop", func(p *Policy) {
			p.Kubeconfig.SecretName, p.Kubeconfig.SecretKey = "kubernetes-shop-admin-kubeconfig", "super-admin.svc"
			p.Endpoints.Cluster = ByNodes
			p.Services.Labels = map[string]string{
				"apps.cozystack.io/application.group":  "apps.cozystack.io",
				"apps.cozystack.io/application.kind":   "Kubernetes",
				"apps.cozystack.io/application.name":   "shop",
				"internal.cozystack.io/tenantresource": "true",
			}
		}},
		"hypershift.yaml": {"clusters-shop/shop-x7k2p", func(p *Policy) {
			p.Kubeconfig.Server = "https://kube-apiserver.clusters-shop.svc:6443"
			p.Services.Labels = map[string]string{"hypershift.openshift.io/infra-id": "shop-x7k2p"}
			p.Endpoints.Local, p.Endpoints.Cluster = ByPods, External
			p.Nodes.ZoneAndRegion = false
		}},
		"kubermatic.yaml": {"cluster-x7k2p/x7k2p", func(*Policy) {}},
	}
	if files := must(filepath.Glob(samples + "*")); len(files) != len(tests) {
		t.Errorf("the samples are %v, and %d are tested", files, len(tests))
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			wantPolicy(t, load(t, Sources{File: samples + name}), must(tenant.ParseID(test.id)), test.want)
		})
	}
}

func TestKubermaticSampleFindsAUserCluster(t *testing.T) {
	config := load(t, Sources{File: samples + "kubermatic.yaml"})
	if name, ok := config.DiscoveredTenant("cluster-x7k2p", "internal-admin-kubeconfig"); !ok || name != "x7k2p" {
		t.Errorf("got %q, %v, want the tenant x7k2p", name, ok)
	}
}
