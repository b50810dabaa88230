//go:build linux && traffic && clusterapi

package traffic

import (
	"errors"
	"fmt"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/provider"
)

// workerLimit bounds a change of the workers. Cluster API looks at a drain again only after 20 s.
const workerLimit = 4 * time.Minute

// managedCluster is a tenant whose workers belong to one MachineDeployment. It has an API server of its own,
// because Cluster API and the DaemonSet controller see all Nodes.
type managedCluster struct {
	*site
	tenant *tenant
	// guests are the running VMs, oldest first.
	guests []*guest
	// nextHost is where new VMIs start. If it is nil, they take the hosts in turn.
	nextHost *network.Node
}

// newManagedCluster creates a Cluster, and waits for a worker on each host.
func (s *site) newManagedCluster() *managedCluster {
	server, err := s.Lab.StartTenantServer()
	s.Must(err)
	s.t.Cleanup(server.Stop)
	c := &managedCluster{site: s}
	c.tenant = &tenant{Tenant: s.BuildTenant(lab.TenantOptions{Server: server, Whole: true}), site: s}
	name := c.tenant.Name

	kubeconfig, err := os.ReadFile(server.Kubeconfig)
	s.Must(err)
	c.tenant.PublishKubeconfig(kubeconfig)
	c.tenant.PutSecret("bootstrap", "value", []byte("unused"), nil)
	c.createUnstructured(provider.ClusterKind, map[string]any{
		"controlPlaneEndpoint": map[string]any{"host": "127.0.0.1", "port": int64(6443)},
	})
	c.createUnstructured(provider.TemplateKind, c.machineTemplate())
	c.createUnstructured(controlPlaneKind, map[string]any{})
	c.reportControlPlane()
	c.tenant.CreateCluster(func(cluster *clusterv1.Cluster) {
		cluster.Spec.ControlPlaneRef = reference(controlPlaneKind, name)
	})
	s.Create(s.Management, &clusterv1.MachineDeployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name},
		Spec: clusterv1.MachineDeploymentSpec{
			ClusterName: name, Replicas: new(int32(2)),
			Selector: metav1.LabelSelector{MatchLabels: map[string]string{lab.ClusterNameLabel: name}},
			Template: clusterv1.MachineTemplateSpec{Spec: clusterv1.MachineSpec{
				ClusterName: name, Version: "v1.33.0", InfrastructureRef: reference(provider.TemplateKind, name),
				Bootstrap: clusterv1.Bootstrap{DataSecretName: new("bootstrap")},
			}},
		},
	})
	c.await(c.hasWorkers(2))
	return c
}

func (c *managedCluster) createUnstructured(kind schema.GroupVersionKind, spec map[string]any) {
	object := provider.Object(kind, c.Namespace, c.tenant.Name)
	object.Object["spec"] = spec
	c.Create(c.Management, object)
}

// machineTemplate has the strategies of the provider's own templates.
func (c *managedCluster) machineTemplate() map[string]any {
	vm, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&kubevirtv1.VirtualMachineSpec{
		RunStrategy: new(kubevirtv1.RunStrategyAlways),
		Template: &kubevirtv1.VirtualMachineInstanceTemplateSpec{
			Spec: kubevirtv1.VirtualMachineInstanceSpec{EvictionStrategy: new(kubevirtv1.EvictionStrategyExternal)},
		},
	})
	c.Must(err)
	machine := map[string]any{"virtualMachineTemplate": map[string]any{"spec": vm}}
	return map[string]any{"template": map[string]any{"spec": machine}}
}

func (c *managedCluster) reportControlPlane() {
	const status = `{"status": {"ready": true, "initialized": true, "externalManagedControlPlane": true}}`
	controlPlane := provider.Object(controlPlaneKind, c.Namespace, c.tenant.Name)
	patch := client.RawPatch(types.MergePatchType, []byte(status))
	c.Must(c.Management.Status().Patch(c.Context(), controlPlane, patch))
}

// await plays KubeVirt and the guests until the checks hold. Between calls, nothing boots or shuts down.
func (c *managedCluster) await(checks ...lab.Check) {
	c.t.Helper()
	c.Within(workerLimit, c.play, lab.All(checks...))
}

// keep is await for checks that must hold throughout a period.
func (c *managedCluster) keep(period time.Duration, checks ...lab.Check) {
	c.t.Helper()
	c.Consistently(period, c.play, lab.All(checks...))
}

func (c *managedCluster) editWorkers(edit func(*clusterv1.MachineDeploymentSpec)) {
	lab.Edit(c.Fleet, c.Management, c.Namespace, c.tenant.Name, func(deployment *clusterv1.MachineDeployment) {
		edit(&deployment.Spec)
	})
}

func (c *managedCluster) scale(replicas int32) {
	c.editWorkers(func(spec *clusterv1.MachineDeploymentSpec) { spec.Replicas = &replicas })
}

func (c *managedCluster) machines() []clusterv1.Machine {
	var list clusterv1.MachineList
	c.Must(c.Management.List(c.Context(), &list, client.InNamespace(c.Namespace)))
	return list.Items
}

// annotateMachine sets an annotation, or removes it.
func (c *managedCluster) annotateMachine(name, key string, present bool) {
	lab.Edit(c.Fleet, c.Management, c.Namespace, name, func(machine *clusterv1.Machine) {
		delete(machine.Annotations, key)
		if present {
			metav1.SetMetaDataAnnotation(&machine.ObjectMeta, key, "true")
		}
	})
}

// hasWorkers holds when there are so many Machines, VMs and Nodes, and all are ready and up to date.
func (c *managedCluster) hasWorkers(count int) lab.Check {
	return func() error {
		machines := c.machines()
		for _, machine := range machines {
			for _, condition := range []string{clusterv1.MachineReadyCondition, clusterv1.MachineUpToDateCondition} {
				if !meta.IsStatusConditionTrue(machine.Status.Conditions, condition) {
					found := meta.FindStatusCondition(machine.Status.Conditions, condition)
					return fmt.Errorf("%s of Machine %s: %v", condition, machine.Name, found)
				}
			}
		}
		var nodes corev1.NodeList
		err := c.tenant.Server.List(c.Context(), &nodes)
		return errors.Join(err, lab.Equal("Machines", len(machines), count), lab.Equal("VMs", len(c.guests), count),
			lab.Equal("Nodes", len(nodes.Items), count))
	}
}
