//go:build linux && traffic && clusterapi

package traffic

import (
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

const (
	// daemonApp and deploymentApp name the tenant's two workloads, their labels and their Services.
	daemonApp, deploymentApp = "daemon", "deployment"
	// graceSeconds is how long a deleted pod goes on serving, as with a preStop hook.
	graceSeconds = 5
)

// createWorkloads creates a DaemonSet, and a Deployment that always keeps one of its two pods.
func (c *managedCluster) createWorkloads() {
	named := func(app string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: c.tenant.Home, Name: app} }
	selector := func(app string) *metav1.LabelSelector { return metav1.SetAsLabelSelector(appLabels(app)) }
	template := func(app string) corev1.PodTemplateSpec {
		spec := podObject("", "").Spec
		spec.TerminationGracePeriodSeconds = new(int64(graceSeconds))
		return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: appLabels(app)}, Spec: spec}
	}
	c.Create(c.tenant.Server, &appsv1.DaemonSet{
		ObjectMeta: named(daemonApp),
		Spec:       appsv1.DaemonSetSpec{Selector: selector(daemonApp), Template: template(daemonApp)},
	})
	c.Create(c.tenant.Server, &appsv1.Deployment{
		ObjectMeta: named(deploymentApp),
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(2)), Selector: selector(deploymentApp), Template: template(deploymentApp),
		},
	})
	c.Create(c.tenant.Server, &policyv1.PodDisruptionBudget{
		ObjectMeta: named(deploymentApp),
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector: selector(deploymentApp), MinAvailable: new(intstr.FromInt32(1)),
		},
	})
}

func appLabels(app string) map[string]string { return map[string]string{"app": app} }

// playPods schedules, starts and ends the tenant's pods. A write that fails is tried again on the next call.
func (c *managedCluster) playPods() {
	var list corev1.PodList
	c.Must(c.tenant.Server.List(c.Context(), &list))
	for _, object := range list.Items {
		g := c.guestNamed(object.Spec.NodeName)
		switch {
		case object.Spec.NodeName == "":
			c.schedule(&object, list.Items)
			return // the list no longer says how many pods each Node has
		case g == nil || !g.joined:
		case object.DeletionTimestamp != nil:
			c.endPod(g, &object)
		case !g.ready:
			c.reportPod(&object, nil) // it ran in the earlier boot
		default:
			if g.pods[object.UID] == nil {
				g.pods[object.UID] = c.runPod(g, &object)
			}
			c.reportPod(&object, g.pods[object.UID].net)
		}
	}
}

// schedule binds a DaemonSet's pod to its Node, and another pod to the schedulable Node that has the fewest.
func (c *managedCluster) schedule(object *corev1.Pod, all []corev1.Pod) {
	var chosen string
	if affinity := object.Spec.Affinity; affinity != nil {
		terms := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
		chosen = terms[0].MatchFields[0].Values[0]
	} else {
		load := map[string]int{}
		for _, other := range all {
			if other.Labels["app"] == deploymentApp {
				load[other.Spec.NodeName]++
			}
		}
		for _, g := range c.guests {
			node, err := g.GetNode()
			fits := g.ready && err == nil && !node.Spec.Unschedulable
			if fits && (chosen == "" || load[g.Name] < load[chosen]) {
				chosen = g.Name
			}
		}
	}
	if chosen != "" {
		binding := &corev1.Binding{Target: corev1.ObjectReference{Kind: "Node", Name: chosen}}
		_ = c.tenant.Server.SubResource("binding").Create(c.Context(), object, binding)
	}
}

func (c *managedCluster) runPod(g *guest, object *corev1.Pod) *pod {
	node := c.infra.newNode(c.t, c.Lab.Unique("pod"))
	network.Link(c.t, g.net, node)
	node.Route(c.t, g.net, anywhere...)
	for _, peer := range c.guests {
		if peer != g && peer.joined {
			peer.net.Route(c.t, g.net, node.Prefixes()...)
		}
	}
	// An echo server answers with its namespace's name, and frontend.verify compares that with the Pod's.
	p := &pod{Pod: podObject(object.Namespace, node.Name), vm: g.vm, net: node, stopEcho: node.Echo(c.t)}
	p.Labels = object.Labels
	c.t.Cleanup(p.stopEcho)
	return p
}

// reportPod reports the pod as ready in a namespace, or as not ready if that is nil.
func (c *managedCluster) reportPod(object *corev1.Pod, node *network.Node) {
	address, ready := "", corev1.ConditionFalse
	if node != nil {
		address, ready = node.Addrs[0].String(), corev1.ConditionTrue
	}
	if object.Status.PodIP != address {
		object.Status.Phase, object.Status.PodIP, object.Status.PodIPs = corev1.PodRunning, address, nil
		object.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
		_ = c.tenant.Server.Status().Update(c.Context(), object)
	}
}

func (c *managedCluster) endPod(g *guest, object *corev1.Pod) {
	if time.Now().Before(object.DeletionTimestamp.Time) {
		return
	}
	if p := g.pods[object.UID]; p != nil {
		p.stopEcho()
		delete(g.pods, object.UID)
	}
	_ = c.tenant.Server.Delete(c.Context(), object, client.GracePeriodSeconds(0))
}

// podsOf returns the running pods of a workload, on one host or, if that is nil, on all.
func (c *managedCluster) podsOf(app string, host *network.Node) (pods []*pod) {
	for _, g := range c.guests {
		for _, p := range g.pods {
			if p.Labels["app"] == app && (host == nil || g.host == host) {
				pods = append(pods, p)
			}
		}
	}
	return pods
}

// runsAllPods holds when each workload has as many pods as it wants.
func (c *managedCluster) runsAllPods() error {
	return errors.Join(lab.Equal("pods of the Deployment", len(c.podsOf(deploymentApp, nil)), 2),
		lab.Equal("pods of the DaemonSet", len(c.podsOf(daemonApp, nil)), len(c.guests)))
}
