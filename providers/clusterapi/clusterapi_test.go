package clusterapi

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestTenantOf(t *testing.T) {
	const (
		document = "{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, " +
			"metadata: {namespace: a, name: b, %s}, spec: {%s}}"
		kubevirt = "infrastructureRef: {kind: KubevirtCluster}"
	)
	for _, test := range []struct {
		name, metadata, spec string
		isTenant, paused     bool
	}{
		{name: "on KubeVirt", spec: kubevirt, isTenant: true},
		{name: "being deleted", metadata: "deletionTimestamp: '2026-01-01T00:00:00Z'", spec: kubevirt, isTenant: true},
		{name: "paused", spec: kubevirt + ", paused: true", isTenant: true, paused: true},
		{
			name: "paused by annotation", metadata: "annotations: {cluster.x-k8s.io/paused: ''}", spec: kubevirt,
			isTenant: true, paused: true,
		},
		{name: "elsewhere", spec: "infrastructureRef: {kind: AWSCluster}"},
		{name: "malformed", spec: "infrastructureRef: 7"},
	} {
		t.Run(test.name, func(t *testing.T) {
			var cluster unstructured.Unstructured
			if err := yaml.Unmarshal(fmt.Appendf(nil, document, test.metadata, test.spec), &cluster); err != nil {
				t.Fatal(err)
			}
			got := tenantOf(&cluster)
			if (got != nil) != test.isTenant {
				t.Fatalf("got %+v, want a tenant: %v", got, test.isTenant)
			}
			if got == nil {
				return
			}
			if got.Paused != test.paused || got.ID.String() != "a/b" || got.Secret.String() != "a/b-kubeconfig" {
				t.Errorf("got %+v", got)
			}
		})
	}
}
