package clusterapi_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kvfleet/kvfleet/providers/clusterapi"
)

func TestAnnounce(t *testing.T) {
	const kubevirt = "infrastructureRef: {kind: KubevirtCluster}"
	for _, test := range []struct {
		name, metadata, spec string
		isTenant, paused     bool
	}{
		{name: "on KubeVirt", spec: kubevirt, isTenant: true},
		{name: "being deleted", metadata: "deletionTimestamp: '2026-01-01T00:00:00Z'", spec: kubevirt, isTenant: true},
		{name: "paused", spec: kubevirt + ", paused: true", isTenant: true, paused: true},
		{name: "paused by annotation", metadata: "annotations: {cluster.x-k8s.io/paused: ''}", spec: kubevirt, isTenant: true, paused: true},
		{name: "elsewhere", spec: "infrastructureRef: {kind: AWSCluster}"},
		{name: "malformed", spec: "infrastructureRef: 7"},
	} {
		var cluster unstructured.Unstructured
		document := "{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: b, " + test.metadata + "}, spec: {" + test.spec + "}}"
		if err := yaml.Unmarshal([]byte(document), &cluster); err != nil {
			t.Fatal(err)
		}
		got, isTenant := clusterapi.Announce(&cluster)
		if isTenant != test.isTenant || got.Paused != test.paused || got.ID.String() != "a/b" || got.SecretName != "b-kubeconfig" {
			t.Errorf("%s: got %+v, %v", test.name, got, isTenant)
		}
	}
}
