package install

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// install applies the manifests in place of the cluster-wide rights that the lab starts with.
func install(t *testing.T, f *lab.Fleet, m manifests) {
	t.Helper()
	infra := f.Lab.Infra
	f.Delete(infra, &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "kvfleet"}})
	t.Cleanup(func() { must(t, infra.InstallRBAC()) })
	for _, object := range m.objects(t) {
		must(t, infra.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("test"), client.ForceOwnership))
	}
	wantRestrictedPod(t, f, lab.SystemNamespace, "kvfleet")
}

// wantRestrictedPod requires that a Deployment's Pod is admitted where a laxer one is not.
func wantRestrictedPod(t *testing.T, f *lab.Fleet, namespace, name string) {
	t.Helper()
	deployment, err := lab.Get[appsv1.Deployment](f.Lab.Infra, namespace, name)
	must(t, err)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: deployment.Spec.Template.Spec}
	lax := pod.DeepCopy()
	lax.Spec.SecurityContext.SeccompProfile = nil
	f.Eventually(func() error {
		if err := f.Lab.Infra.Create(t.Context(), lax.DeepCopy(), client.DryRunAll); !apierrors.IsForbidden(err) {
			return fmt.Errorf("the restricted level is not enforced: a Pod with no seccomp profile gives %w", err)
		}
		return nil
	})
	must(t, f.Lab.Infra.Create(t.Context(), pod, client.DryRunAll))
}

// runAsDeployed runs kvfleet with the arguments and the config file that its container would have.
func runAsDeployed(t *testing.T, f *lab.Fleet, m manifests) *lab.Replica {
	t.Helper()
	container := find[appsv1.Deployment](t, m, "Deployment").Spec.Template.Spec.Containers[0]
	dir := t.TempDir()
	for name, content := range find[corev1.ConfigMap](t, m, "ConfigMap").Data {
		writeFile(t, dir, name, []byte(content))
	}
	var flags []string
	for _, flag := range container.Args[1:] {
		flags = append(flags, strings.Replace(flag, container.VolumeMounts[0].MountPath, dir, 1))
	}
	f.ClusterWide = true
	replica := f.Run(flags...)
	f.Eventually(replica.Ready)
	return replica
}

func TestRolesAloneServeTheListedNamespaces(t *testing.T) {
	f := newFleet(t)
	rolesOnly := kustomize(t, "resources: [config/namespaced]")
	if strings.Contains(string(rolesOnly), "ClusterRole") {
		t.Fatal("the variant has a ClusterRole")
	}
	byCluster := f.BuildTenant(lab.TenantOptions{Namespace: f.AddNamespace("team-a"), VMs: 1}).AnnounceByCluster()
	bySecret := f.BuildTenant(lab.TenantOptions{Namespace: f.AddNamespace("team-b"), VMs: 1}).AnnounceBySecret()
	unlisted := f.NewTenant(1).NewService("web")
	install(t, f, rolesOnly)
	runAsDeployed(t, f, rolesOnly)

	for _, tenant := range []*lab.Tenant{byCluster, bySecret} {
		web := tenant.NewService("web").RunOn(tenant.VMs...)
		f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs...))
		tenant.VMs[0].Migrate()
		f.Eventually(web.RoutesTo(tenant.VMs...))
		web.Delete()
		f.Eventually(web.Gone, web.NoTwin)
	}
	joined := byCluster.NewVM().Join(lab.Uninitialized)
	f.Eventually(unlisted.NoTwin, joined.NodeHas(func(node *corev1.Node) error {
		return lab.Equal("taints and zone", fmt.Sprint(len(node.Spec.Taints), node.Labels[corev1.LabelTopologyZone]), "0")
	}))
	denied := f.Infra.Denied()
	if len(denied) == 0 || len(denied.Without("nodes")) > 0 {
		t.Errorf("the API server forbade %v, want Nodes and nothing else", denied)
	}
}

func TestSecuredMetricsNeedTheReaderRole(t *testing.T) {
	f := newFleet(t)
	secured := kustomize(t, "{resources: [config/default], components: [config/secure-metrics]}")
	install(t, f, secured)
	url := strings.Replace(runAsDeployed(t, f, secured).MetricsURL, "http:", "https:", 1) + "/metrics"

	f.Create(f.Lab.Infra, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: f.Lab.Unique("reader")},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "kvfleet-metrics-reader"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: f.Namespace, Name: "reader"}},
	})
	for account, want := range map[string]int{"reader": http.StatusOK, "stranger": http.StatusForbidden} {
		f.Create(f.Lab.Infra, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: account}})
		config, err := f.Lab.Infra.ServiceAccountConfig(f.Namespace, account)
		must(t, err)
		config.TLSClientConfig = rest.TLSClientConfig{Insecure: true}
		scraper, err := rest.HTTPClientFor(config)
		must(t, err)
		f.Eventually(func() error {
			response, err := scraper.Get(url)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			return lab.Equal("the answer to "+account, response.StatusCode, want)
		})
	}
}

func TestHelmInstallsASecondInstanceWithEveryValue(t *testing.T) {
	f := newFleet(t)
	lab.Edit(f, f.Lab.Infra, "", f.Namespace, func(namespace *corev1.Namespace) {
		namespace.Labels["pod-security.kubernetes.io/enforce"] = "restricted"
	})
	cluster := []string{"--kubeconfig", f.Lab.Infra.Kubeconfig, "--namespace", f.Namespace}
	run(t, tool(t, "helm"), append([]string{"install", "second", "config/chart", "--values", "e2e/install/testdata/values.yaml"}, cluster...)...)
	wantRestrictedPod(t, f, f.Namespace, "second")

	deployment, err := lab.Get[appsv1.Deployment](f.Lab.Infra, f.Namespace, "second")
	must(t, err)
	pod := deployment.Spec.Template
	container := pod.Spec.Containers[0]
	f.Must(lab.Equal("the values in the Deployment",
		fmt.Sprintln(*deployment.Spec.Replicas, container.Image, container.Args[2:], container.Resources.Limits.Memory(),
			container.VolumeMounts[1].MountPath, pod.Spec.Volumes[1].Secret.SecretName, pod.Spec.ImagePullSecrets,
			pod.Spec.PriorityClassName, pod.Spec.NodeSelector, pod.Spec.Tolerations[0].Key, pod.Annotations,
			pod.Labels["team"], pod.Labels["app.kubernetes.io/name"], pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].TopologyKey),
		"3 example.com/kvfleet:v1 [--instance=second --metrics-secure --management-kubeconfig=/management/kubeconfig] 2Gi "+
			"/management management [{pull}] system-cluster-critical map[pool:infra] dedicated map[team:platform] platform kvfleet topology.kubernetes.io/zone\n"))

	run(t, tool(t, "helm"), append([]string{"uninstall", "second"}, cluster...)...)
	_, err = lab.Get[rbacv1.ClusterRoleBinding](f.Lab.Infra, "", "second")
	f.Must(lab.Absent("the second ClusterRoleBinding", err))
}
