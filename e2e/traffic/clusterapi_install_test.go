//go:build linux && traffic && clusterapi

package traffic

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/provider"
)

// controlPlaneKind stands for a hosted control plane, such as Kamaji's. It has no Machines and no controller.
var controlPlaneKind = schema.GroupVersionKind{
	Group: "controlplane.cluster.x-k8s.io", Version: "v1alpha1", Kind: "HostedControlPlane",
}

// startClusterAPI runs the core controller with its webhooks and its default settings.
func (i *infra) startClusterAPI(t *testing.T) {
	dir := os.Getenv("CLUSTER_API_DIR")
	if dir == "" {
		t.Fatal("CLUSTER_API_DIR is not set: use `make e2e-clusterapi`")
	}
	f := i.NewFleet(t)
	_, err := envtest.InstallCRDs(i.Infra.Config, envtest.CRDInstallOptions{
		Paths: []string{filepath.Join(dir, "crds")}, ErrorIfPathMissing: true, MaxTime: lab.Patience,
		CRDs: []*apiextensionsv1.CustomResourceDefinition{schemalessCRD(controlPlaneKind)},
	})
	f.Must(err)
	webhooks := envtest.WebhookInstallOptions{
		Paths: []string{filepath.Join(dir, "webhooks.yaml")}, LocalServingHost: "127.0.0.1", MaxTime: lab.Patience,
	}
	f.Must(webhooks.Install(i.Infra.Config))
	i.spawn(t, "cluster-api", exec.Command(filepath.Join(dir, "core"), "--kubeconfig="+i.Infra.Kubeconfig,
		fmt.Sprint("--webhook-port=", webhooks.LocalServingPort), "--webhook-cert-dir="+webhooks.LocalServingCertDir,
		"--health-addr=0", "--diagnostics-address=0"))
	f.Eventually(func() error {
		cluster := &clusterv1.Cluster{
			ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "probe"},
			Spec:       clusterv1.ClusterSpec{InfrastructureRef: reference(provider.ClusterKind, "probe")},
		}
		return i.Infra.Create(t.Context(), cluster, client.DryRunAll)
	})
}

// startProvider runs the stand-in for the KubeVirt provider.
func (i *infra) startProvider(t *testing.T) {
	_, err := envtest.InstallCRDs(i.Infra.Config, envtest.CRDInstallOptions{
		MaxTime: lab.Patience,
		CRDs: []*apiextensionsv1.CustomResourceDefinition{
			schemalessCRD(provider.ClusterKind), schemalessCRD(provider.MachineKind),
			schemalessCRD(provider.TemplateKind),
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- provider.Run(t.Context(), i.Infra.Config, i.Infra) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
}

// schemalessCRD defines a kind that follows Cluster API's contract v1beta1, as the provider's kinds do.
func schemalessCRD(kind schema.GroupVersionKind) *apiextensionsv1.CustomResourceDefinition {
	plural := strings.ToLower(kind.Kind) + "s"
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{
			Name: plural + "." + kind.Group, Labels: map[string]string{"cluster.x-k8s.io/v1beta1": kind.Version},
		},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: kind.Group, Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind.Kind, Plural: plural},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: kind.Version, Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
						Type: "object", XPreserveUnknownFields: new(true),
					},
				},
				Subresources: &apiextensionsv1.CustomResourceSubresources{
					Status: &apiextensionsv1.CustomResourceSubresourceStatus{},
				},
			}},
		},
	}
}

func reference(kind schema.GroupVersionKind, name string) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: kind.Group, Kind: kind.Kind, Name: name}
}
