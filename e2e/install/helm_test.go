package install

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const everyValue = "--values=e2e/install/testdata/values.yaml"

// helmRelease is the release "second" in a fleet's namespace, which enforces the restricted level.
type helmRelease struct {
	*lab.Fleet
	t *testing.T
}

func newHelmRelease(t *testing.T) helmRelease {
	f := newFleet(t)
	lab.Edit(f, f.Lab.Infra, "", f.Namespace, func(namespace *corev1.Namespace) {
		namespace.Labels["pod-security.kubernetes.io/enforce"] = "restricted"
	})
	// The Job's Pod runs as this account, which no controller of the lab creates.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "default"}}
	f.Create(f.Lab.Infra, account)
	return helmRelease{Fleet: f, t: t}
}

// helm runs a command of Helm on the release. The lab has no kubelet, so meanwhile it runs the chart's Job.
func (r helmRelease) helm(command string, args ...string) error {
	r.t.Helper()
	program := tool(r.t, "helm")
	cluster := []string{"--kubeconfig", r.Lab.Infra.Kubeconfig, "--namespace", r.Namespace}
	done := make(chan error, 1)
	go func() {
		_, err := output(r.t.Context(), program, slices.Concat([]string{command, "second"}, args, cluster)...)
		done <- err
	}()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(100 * time.Millisecond):
			r.runPendingJobs()
		}
	}
}

func (r helmRelease) runPendingJobs() {
	r.t.Helper()
	infra := r.Lab.Infra
	var jobs batchv1.JobList
	must(r.t, infra.List(r.t.Context(), &jobs, client.InNamespace(r.Namespace)))
	for _, job := range jobs.Items {
		if job.Status.StartTime != nil {
			continue
		}
		pod := job.Spec.Template.Spec
		wantRestrictedPod(r.t, r.Fleet, r.Namespace, pod)
		config, err := lab.Get[corev1.ConfigMap](infra, r.Namespace, pod.Volumes[0].ConfigMap.Name)
		must(r.t, err)
		result := r.Exec(localArgs(r.t, pod.Containers[0], config)...)
		job.Status = finishedJob(result.ExitCode == 0)
		must(r.t, infra.Status().Update(r.t.Context(), &job))
	}
}

// finishedJob returns the status that Kubernetes' Job controller would write.
func finishedJob(succeeded bool) batchv1.JobStatus {
	now := metav1.Now()
	status := batchv1.JobStatus{StartTime: &now, Failed: 1}
	conditions := []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed}
	if succeeded {
		status = batchv1.JobStatus{StartTime: &now, CompletionTime: &now, Succeeded: 1}
		conditions = []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete}
	}
	for _, conditionType := range conditions {
		condition := batchv1.JobCondition{Type: conditionType, Status: corev1.ConditionTrue}
		status.Conditions = append(status.Conditions, condition)
	}
	return status
}

func (r helmRelease) wantRefusal(err error, fragment string) {
	r.t.Helper()
	if err == nil || !strings.Contains(err.Error(), fragment) {
		r.t.Fatalf("got %v, want a refusal with %q", err, fragment)
	}
}

// wantPolicy requires that the config file has the policy of testdata/values.yaml.
func (r helmRelease) wantPolicy() {
	r.t.Helper()
	config, err := lab.Get[corev1.ConfigMap](r.Lab.Infra, r.Namespace, "second-config")
	must(r.t, err)
	const want = "apiVersion: kvfleet.io/v1alpha1\ndefaults:\n  takeover: true\nkind: Config\n"
	r.Must(lab.Equal("the config file", config.Data["config.yaml"], want))
}

// wantShippedCRDs requires that the cluster has each CRD of config/crd, with its present schema.
func (r helmRelease) wantShippedCRDs() {
	r.t.Helper()
	for _, object := range kustomize(r.t, "resources: [config/crd]").objects(r.t) {
		want := typed[apiextensionsv1.CustomResourceDefinition](r.t, object)
		got, err := lab.Get[apiextensionsv1.CustomResourceDefinition](r.Lab.Infra, "", want.Name)
		must(r.t, err)
		if got.DeletionTimestamp != nil {
			r.t.Fatalf("%s is being deleted", want.Name)
		}
		if diff := cmp.Diff(want.Spec.Versions, got.Spec.Versions); diff != "" {
			r.t.Fatalf("%s: -config/crd +cluster:\n%s", want.Name, diff)
		}
	}
}

// earlierChart returns a chart of the earlier layout. Its CRD is in crds/, so no release owns it, and its
// schema differs from the present one.
func earlierChart(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join(root, "config/chart"))))
	must(t, os.Remove(filepath.Join(dir, "templates/crds.yaml")))
	must(t, os.Mkdir(filepath.Join(dir, "crds"), 0o700))
	crd := string(readFile(t, "config/crd/kvfleet.io_tenantpolicies.yaml"))
	writeFile(t, dir, "crds/policies.yaml", []byte(strings.ReplaceAll(crd, "maxLoadBalancers", "anEarlierKey")))
	return dir
}

func TestHelmUpgradesCRDsAndKeepsThemAndThePolicy(t *testing.T) {
	r := newHelmRelease(t)
	infra := r.Lab.Infra
	for _, crd := range kustomize(t, "resources: [config/crd]").objects(t) {
		must(t, client.IgnoreNotFound(infra.Delete(t.Context(), crd)))
		r.Eventually(func() error {
			return lab.Absent(crd.GetName(), infra.Get(t.Context(), client.ObjectKeyFromObject(crd), crd))
		})
	}
	must(t, r.helm("install", earlierChart(t), everyValue))

	const newImage = "--set=image=example.com/kvfleet:v2"
	r.wantRefusal(r.helm("upgrade", "config/chart", newImage, "--set=instance=second"), "would remove the policy")
	must(t, r.helm("upgrade", "config/chart", newImage, "--reset-then-reuse-values", "--take-ownership"))
	r.wantPolicy()
	r.wantShippedCRDs()

	// The schema cannot know that this range has bits set beyond its prefix. The Job refuses it.
	const badRange = "--set=config.defaults.vms.cidrs={10.0.0.1/8}"
	r.wantRefusal(r.helm("upgrade", "config/chart", "--reset-then-reuse-values", badRange), "pre-upgrade hooks failed")
	r.wantPolicy()

	// Another installation leaves the CRDs to the release that owns them.
	other := newHelmRelease(t)
	must(t, other.helm("install", "config/chart", "--set=instance=third"))
	must(t, other.helm("uninstall"))

	must(t, r.helm("uninstall"))
	r.wantShippedCRDs()
	_, err := lab.Get[rbacv1.ClusterRoleBinding](infra, "", "second")
	r.Must(lab.Absent("the release's ClusterRoleBinding", err))
}

func TestHelmInstallsASecondInstanceWithEveryValue(t *testing.T) {
	r := newHelmRelease(t)
	must(t, r.helm("install", "config/chart", everyValue, "--set=crds.install=false"))
	deployment, err := lab.Get[appsv1.Deployment](r.Lab.Infra, r.Namespace, "second")
	must(t, err)
	pod := deployment.Spec.Template
	wantRestrictedPod(t, r.Fleet, r.Namespace, pod.Spec)

	container := pod.Spec.Containers[0]
	antiAffinity := pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	for value, test := range map[string]struct{ got, want string }{
		"replicas":                  {fmt.Sprint(*deployment.Spec.Replicas), "3"},
		"image":                     {container.Image, "example.com/kvfleet:v1"},
		"instance":                  {container.Args[3], "--instance=second"},
		"metrics.secure":            {container.Args[2], "--metrics-secure"},
		"extraArgs":                 {container.Args[4], "--management-kubeconfig=/management/kubeconfig"},
		"resources":                 {container.Resources.Limits.Memory().String(), "2Gi"},
		"extraVolumeMounts":         {container.VolumeMounts[1].MountPath, "/management"},
		"extraVolumes":              {pod.Spec.Volumes[1].Secret.SecretName, "management"},
		"imagePullSecrets":          {pod.Spec.ImagePullSecrets[0].Name, "pull"},
		"priorityClassName":         {pod.Spec.PriorityClassName, "system-cluster-critical"},
		"nodeSelector":              {pod.Spec.NodeSelector["pool"], "infra"},
		"tolerations":               {pod.Spec.Tolerations[0].Key, "dedicated"},
		"podAnnotations":            {pod.Annotations["team"], "platform"},
		"podLabels":                 {pod.Labels["team"], "platform"},
		"podLabels of the selector": {pod.Labels["app.kubernetes.io/name"], "kvfleet"},
		"affinity":                  {antiAffinity[0].TopologyKey, "topology.kubernetes.io/zone"},
		"topologySpreadConstraints": {pod.Spec.TopologySpreadConstraints[0].TopologyKey, "example.com/rack"},
	} {
		if test.got != test.want {
			t.Errorf("%s: the Deployment has %q, want %q", value, test.got, test.want)
		}
	}
	must(t, r.helm("uninstall"))
}
