package install

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// manifests is a stream of YAML documents.
type manifests string

// objects returns unstructured objects, since the Prometheus Operator's kinds have no Go type here.
func (m manifests) objects(t *testing.T) (objects []*unstructured.Unstructured) {
	t.Helper()
	documents := yaml.NewYAMLToJSONDecoder(strings.NewReader(string(m)))
	for {
		object := &unstructured.Unstructured{}
		err := documents.Decode(object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		must(t, err)
		if object.Object != nil { // a document may hold only comments
			objects = append(objects, object)
		}
	}
}

func typed[T any](t *testing.T, object *unstructured.Unstructured) *T {
	t.Helper()
	result := new(T)
	must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, result))
	return result
}

func find[T any](t *testing.T, m manifests, kind string) *T {
	t.Helper()
	for _, object := range m.objects(t) {
		if object.GetKind() == kind {
			return typed[T](t, object)
		}
	}
	t.Fatalf("the manifests hold no %s", kind)
	return nil
}

// kustomize builds an overlay, as a user would write it, over a copy of config/.
func kustomize(t *testing.T, overlay string) manifests {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(filepath.Join(dir, "config"), os.DirFS(filepath.Join(root, "config"))))
	writeFile(t, dir, "kustomization.yaml", []byte(overlay))
	return manifests(run(t, tool(t, "kustomize"), "build", dir))
}

func chartArgs(t *testing.T, values string) []string {
	return []string{"kvfleet", "config/chart", "--values", writeFile(t, t.TempDir(), "values.yaml", []byte(values))}
}

func helm(t *testing.T, values string) manifests {
	t.Helper()
	args := append([]string{"template", "--no-hooks", "--namespace", lab.SystemNamespace}, chartArgs(t, values)...)
	return manifests(run(t, tool(t, "helm"), args...))
}

// byIdentity returns the objects by kind and name, without what may differ between the chart and kustomize:
// how a role groups its rules, the CRDs' labels and annotations, and the Namespace, which no chart holds.
func (m manifests) byIdentity(t *testing.T) map[string]map[string]any {
	result := map[string]map[string]any{}
	for _, object := range m.objects(t) {
		if object.GetKind() == "CustomResourceDefinition" {
			object.SetLabels(nil)
			object.SetAnnotations(nil)
		}
		if strings.HasSuffix(object.GetKind(), "Role") {
			object.Object["rules"] = grants(typed[rbacv1.ClusterRole](t, object).Rules)
		}
		if object.GetKind() != "Namespace" {
			result[fmt.Sprint(object.GetKind(), " ", object.GetNamespace(), "/", object.GetName())] = object.Object
		}
	}
	return result
}

func grants(rules []rbacv1.PolicyRule) (lines []string) {
	for _, rule := range rules {
		for _, target := range slices.Concat(rule.Resources, rule.NonResourceURLs) {
			for _, verb := range rule.Verbs {
				lines = append(lines, fmt.Sprint(verb, rule.APIGroups, target, rule.ResourceNames))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func TestChartAndKustomizeGiveTheSameObjects(t *testing.T) {
	t.Parallel()
	for name, variant := range map[string]struct{ overlay, values string }{
		"default":    {"resources: [config/default]", ""},
		"Roles only": {"resources: [config/namespaced]", "namespaces: [team-a, team-b]"},
		"scraped": {
			"{resources: [config/default], components: [config/prometheus]}",
			"metrics: {serviceMonitor: {enabled: true}}",
		},
		"with the component secure-metrics": {
			"{resources: [config/default], components: [config/prometheus, config/secure-metrics]}",
			"metrics: {secure: true, serviceMonitor: {enabled: true}}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			want := kustomize(t, variant.overlay).byIdentity(t)
			if want["Deployment kvfleet-system/kvfleet"] == nil {
				t.Fatal("kustomize gives no Deployment")
			}
			if diff := cmp.Diff(want, helm(t, variant.values).byIdentity(t)); diff != "" {
				t.Errorf("-kustomize +chart:\n%s", diff)
			}
		})
	}
}

func TestChartHasTheSameAlerts(t *testing.T) {
	t.Parallel()
	type prometheusRule struct {
		Metadata struct {
			Labels map[string]string `json:"labels"`
		} `json:"metadata"`
		Spec ruleFile `json:"spec"`
	}
	want := find[prometheusRule](t, kustomize(t, "resources: [config/monitoring]"), "PrometheusRule")
	chart := helm(t, "metrics: {prometheusRule: {enabled: true, labels: {release: prom}}}")
	got := find[prometheusRule](t, chart, "PrometheusRule")
	if diff := cmp.Diff(want.Spec, got.Spec); diff != "" {
		t.Errorf("run `make generate-chart`; -kustomize +chart:\n%s", diff)
	}
	if labels := got.Metadata.Labels; labels["release"] != "prom" {
		t.Errorf("the labels are %v", labels)
	}
}

func TestOnlyAChangeThatNeedsARestartRollsThePods(t *testing.T) {
	t.Parallel()
	plain := helm(t, "")
	for name, test := range map[string]struct {
		before, after manifests
		rolls         bool
	}{
		"policy in the chart":    {plain, helm(t, "config: {defaults: {takeover: true}}"), false},
		"discovery in the chart": {plain, helm(t, "config: {discovery: {secretName: a, tenantName: b}}"), true},
		"policy in kustomize": {kustomize(t, "resources: [config/default]"), kustomize(t, `
resources: [config/default]
configMapGenerator:
  - name: kvfleet-config
    namespace: kvfleet-system
    behavior: replace
    files: [config.yaml=config/samples/cozystack.yaml]`), false},
	} {
		before := find[appsv1.Deployment](t, test.before, "Deployment").Spec.Template
		after := find[appsv1.Deployment](t, test.after, "Deployment").Spec.Template
		if diff := cmp.Diff(before, after); (diff != "") != test.rolls {
			t.Errorf("%s: want a new Pod template: %v, got the difference %q", name, test.rolls, diff)
		}
		config := find[corev1.ConfigMap](t, test.after, "ConfigMap")
		unchanged := cmp.Equal(config.Data, find[corev1.ConfigMap](t, test.before, "ConfigMap").Data)
		if unchanged || config.Name != after.Spec.Volumes[0].ConfigMap.Name {
			t.Errorf("%s: the Pods do not mount the new config, which is in %s", name, config.Name)
		}
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for values, named := range map[string]string{
		"replica: 3":              "replica",
		"replicas: many":          "replicas",
		"namespaces: [Team_A]":    "namespaces",
		"config: {default: {}}":   "default",
		"metrics: {secured: yes}": "secured",

		"config: {defaults: {services: {maxLoadbalancers: 1}}}":          "maxLoadbalancers",
		"config: {defaults: {services: {maxLoadBalancers: -1}}}":         "maxLoadBalancers",
		"config: {overrides: [{tenant: a/b, policy: {takeover: soon}}]}": "takeover",
	} {
		_, err := output(t.Context(), tool(t, "helm"), append([]string{"template"}, chartArgs(t, values)...)...)
		if err == nil || !strings.Contains(err.Error(), "schema") || !strings.Contains(err.Error(), named) {
			t.Errorf("%s: got %v, want the schema to refuse %s", values, err, named)
		}
	}
}

func TestChartHasTheSchemaOfTheConfigFile(t *testing.T) {
	t.Parallel()
	type schema struct{ Properties map[string]any }
	var file schema
	var values struct{ Definitions struct{ Config schema } }
	must(t, json.Unmarshal(readFile(t, "config/config.schema.json"), &file))
	must(t, json.Unmarshal(readFile(t, "config/chart/values.schema.json"), &values))
	if diff := cmp.Diff(file, values.Definitions.Config); diff != "" {
		t.Errorf("run `make generate-chart`; -config file +chart:\n%s", diff)
	}
}

func TestChartTakesEveryKeyAndEverySample(t *testing.T) {
	t.Parallel()
	files, err := fs.Glob(os.DirFS(root), "config/samples/*.yaml")
	must(t, err)
	for _, file := range append(files, "internal/policy/testdata/every-key.yaml") {
		want, err := yaml.ToJSON(readFile(t, file))
		must(t, err)
		config := find[corev1.ConfigMap](t, helm(t, fmt.Sprintf(`{"config": %s}`, want)), "ConfigMap")
		got, err := yaml.ToJSON([]byte(config.Data["config.yaml"]))
		must(t, err)
		must(t, lab.Equal(file, string(got), string(want)))
	}
}
