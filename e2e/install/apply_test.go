package install

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
		if object.GetKind() == "ServiceMonitor" { // The lab has no Prometheus Operator.
			continue
		}
		configuration := client.ApplyConfigurationFromUnstructured(object)
		must(t, infra.Apply(t.Context(), configuration, client.FieldOwner("test"), client.ForceOwnership))
	}
	deployment, err := lab.Get[appsv1.Deployment](infra, lab.SystemNamespace, "kvfleet")
	must(t, err)
	wantRestrictedPod(t, f, lab.SystemNamespace, deployment.Spec.Template.Spec)
}

// wantRestrictedPod requires that the namespace admits the Pod, and refuses one with no seccomp profile.
func wantRestrictedPod(t *testing.T, f *lab.Fleet, namespace string, spec corev1.PodSpec) {
	t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "kvfleet"}, Spec: spec}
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

// localArgs writes the ConfigMap's files to a folder, and returns the container's arguments with that
// folder in place of the volume's.
func localArgs(t *testing.T, container corev1.Container, config *corev1.ConfigMap) []string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range config.Data {
		writeFile(t, dir, name, []byte(content))
	}
	var args []string
	for _, arg := range container.Args {
		args = append(args, strings.Replace(arg, container.VolumeMounts[0].MountPath, dir, 1))
	}
	return args
}

// runAsDeployed runs kvfleet with the arguments and the config file that its container would have.
func runAsDeployed(t *testing.T, f *lab.Fleet, m manifests) *lab.Replica {
	t.Helper()
	container := find[appsv1.Deployment](t, m, "Deployment").Spec.Template.Spec.Containers[0]
	args := localArgs(t, container, find[corev1.ConfigMap](t, m, "ConfigMap"))
	f.ClusterWide = true
	replica := f.Run(args[1:]...)
	f.Eventually(replica.Ready)
	return replica
}

func TestRolesAloneServeTheListedNamespaces(t *testing.T) {
	f := newFleet(t)
	rolesOnly := kustomize(t, "resources: [config/namespaced]")
	for _, object := range rolesOnly.objects(t) {
		if object.GetKind() != "ClusterRoleBinding" {
			continue
		}
		// Securing the metrics needs this one role, which can read no object.
		if role := typed[rbacv1.ClusterRoleBinding](t, object).RoleRef.Name; role != "system:auth-delegator" {
			t.Fatalf("the variant binds the ClusterRole %s", role)
		}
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
		f.Eventually(web.Gone, web.Parked)
	}
	joined := byCluster.NewVM().Join(lab.Uninitialized)
	f.Eventually(unlisted.NoTwin, joined.NodeHas(func(node *corev1.Node) error {
		got := fmt.Sprint(len(node.Spec.Taints), node.Labels[corev1.LabelTopologyZone])
		return lab.Equal("taints and zone", got, "0")
	}))
	denied := f.Infra.Denied()
	optional := []string{"nodes", "servicecidrs", "ipaddresspools", "ciliumloadbalancerippools"}
	if len(denied) == 0 || len(denied.Without(optional...)) > 0 {
		t.Errorf("the API server forbade %v, want only %v", denied, optional)
	}
}
