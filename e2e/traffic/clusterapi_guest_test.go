//go:build linux && traffic && clusterapi

package traffic

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

const (
	// bootTime is how long a guest refuses connections after its VMI is ready.
	bootTime = 3 * time.Second
	// shutdownTime is how long a guest goes on answering after its VMI is deleted.
	shutdownTime = time.Second
)

// guest is one boot of a VirtualMachine.
type guest struct {
	*vm
	launched, deleted time.Time
	joined, ready     bool
	pods              map[types.UID]*pod
}

// play does what KubeVirt, the kubelets and the scheduler would do next. It runs in the test's goroutine.
func (c *managedCluster) play() error {
	var vms kubevirtv1.VirtualMachineList
	c.Must(c.Lab.Infra.List(c.Context(), &vms, client.InNamespace(c.Namespace)))
	for _, machine := range vms.Items {
		if c.guestNamed(machine.Name) == nil {
			c.launch(&machine)
		}
	}
	for _, g := range slices.Clone(c.guests) {
		c.advance(g)
	}
	c.playPods()
	return nil
}

func (c *managedCluster) guestNamed(name string) *guest {
	for _, g := range c.guests {
		if g.Name == name {
			return g
		}
	}
	return nil
}

// launch starts a VirtualMachine's VMI. The garbage collector deletes the VMI with its owner.
func (c *managedCluster) launch(machine *kubevirtv1.VirtualMachine) {
	host := c.nextHost
	if host == nil {
		host = c.infra.hosts[len(c.guests)%len(c.infra.hosts)]
	}
	v := c.tenant.launchVM(host, func(vmi *lab.VMI) {
		vmi.Name, vmi.Labels = machine.Name, machine.Spec.Template.ObjectMeta.Labels
		vmi.Finalizers = []string{kubevirtv1.VirtualMachineInstanceFinalizer}
		vmi.OwnerReferences = []metav1.OwnerReference{
			*metav1.NewControllerRef(machine, kubevirtv1.VirtualMachineGroupVersionKind),
		}
		vmi.Spec.EvictionStrategy = machine.Spec.Template.Spec.EvictionStrategy
		vmi.Status.Conditions = []kubevirtv1.VirtualMachineInstanceCondition{
			{Type: kubevirtv1.VirtualMachineInstanceReady, Status: corev1.ConditionTrue},
			{Type: kubevirtv1.VirtualMachineInstanceIsMigratable, Status: corev1.ConditionTrue},
		}
	})
	c.t.Logf("%s: %s starts on %s", time.Now().Format(time.StampMilli), v.Name, host)
	c.guests = append(c.guests, &guest{vm: v, launched: time.Now(), pods: map[types.UID]*pod{}})
}

// advance takes the guest's next step, if that is due.
func (c *managedCluster) advance(g *guest) {
	vmi, err := lab.Get[lab.VMI](c.Lab.Infra, c.Namespace, g.Name)
	c.Must(err)
	switch {
	case !g.deleted.IsZero():
		if time.Since(g.deleted) >= shutdownTime {
			c.shutDown(g)
		}
	case vmi.DeletionTimestamp != nil:
		g.deleted = time.Now()
		g.BeginDeletion()
	case !g.joined:
		if time.Since(g.launched) >= bootTime {
			c.join(g)
		}
	case !g.ready && g.proxy.Logged("SyncProxyRules complete", "IPv4")() == nil:
		// A Node turns ready once its network plugin runs, and that needs kube-proxy to reach the API server.
		g.ready = true
		g.EditNodeStatus(reportHealthy)
	}
}

// reportHealthy sets all the conditions that Cluster API reads.
func reportHealthy(node *corev1.Node) {
	node.Status.Conditions = []corev1.NodeCondition{
		{Type: corev1.NodeReady, Status: corev1.ConditionTrue},
		{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse},
		{Type: corev1.NodeDiskPressure, Status: corev1.ConditionFalse},
		{Type: corev1.NodePIDPressure, Status: corev1.ConditionFalse},
	}
}

// join connects the guest to the pod network, and starts its kubelet and its kube-proxy.
func (c *managedCluster) join(g *guest) {
	for _, peer := range c.guests {
		if peer.joined {
			network.Link(c.t, g.net, peer.net)
			for _, pod := range peer.pods {
				g.net.Route(c.t, peer.net, pod.net.Prefixes()...)
			}
		}
	}
	g.joined = true
	if _, err := g.GetNode(); apierrors.IsNotFound(err) {
		g.Join(lab.Uninitialized, setReady(corev1.ConditionFalse))
	} else {
		g.EditNodeStatus(func(node *corev1.Node) {
			node.Status.NodeInfo.BootID = string(g.UID)
			setReady(corev1.ConditionFalse)(node)
		})
	}
	g.startKubeProxy("--v=2")
}

// shutDown ends the guest and its pods. Nothing tells the tenant, as with a kubelet's default settings.
func (c *managedCluster) shutDown(g *guest) {
	c.t.Logf("%s: %s stops", time.Now().Format(time.StampMilli), g.Name)
	g.net.Freeze(c.t)
	if g.joined {
		g.proxy.Kill()
	}
	g.Delete()
	c.guests = slices.DeleteFunc(c.guests, func(other *guest) bool { return other == g })
}
