//go:build linux && traffic && clusterapi

package traffic

import (
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// TestClusterAPI lets Cluster API's core controller change a tenant's workers under steady requests.
func TestClusterAPI(t *testing.T) {
	infra := startInfra(t, func(options *lab.Options) {
		options.SingleStack, options.TenantServers = true, 1
		options.TenantControllers = []string{
			"endpointslice", "daemonset", "deployment", "replicaset", "disruption", "podgc",
		}
	})
	infra.Tenants[0].Stop() // each scenario starts its own
	infra.startProvider(t)
	infra.startClusterAPI(t)
	for _, scenario := range []struct {
		name string
		run  func(*servedCluster)
	}{
		{"ScaleDown", scaleDown},
		{"UpgradeOntoTheAnnouncingHost", upgradeOntoAnnouncer},
		{"UpgradeOffTheAnnouncingHost", upgradeOffAnnouncer},
		{"Evacuation", evacuation},
		{"Pause", pausedCluster},
		{"Move", movedCluster},
		{"Deletion", deletedCluster},
	} {
		t.Run(scenario.name, func(t *testing.T) { scenario.run(infra.newSite(t).serveManagedCluster()) })
	}
}

// scaleDown adds a worker and removes it. It has nothing to drain, so its VM is deleted at once.
func scaleDown(c *servedCluster) {
	requests := c.startRequests()
	added := c.addWorker()
	c.annotateMachine(added.Name, clusterv1.DeleteMachineAnnotation, true)
	c.scale(2)
	c.await(c.hasWorkers(2), c.isServed)
	c.Must(lab.Equal("the marked worker runs", c.guestNamed(added.Name) != nil, false))
	c.Must(lab.Equal("moves", requests.failNone("a scale-up and a scale-down"), 0))
}

// upgradeOntoAnnouncer sends the Local Service's requests to each new worker as soon as it is an endpoint.
func upgradeOntoAnnouncer(c *servedCluster) {
	c.addWorker()
	c.upgrade()
}

// upgradeOffAnnouncer leaves the announcing host with no worker, so the announcement must move.
func upgradeOffAnnouncer(c *servedCluster) {
	c.addWorker()
	c.nextHost = c.infra.otherHost(c.announcer)
	c.Must(lab.Equal("moves", c.upgrade(), 1))
}

// upgrade replaces all three workers, with the default surge of one. The same requests go to a selector Service,
// which must lose some. It returns how often the Local Service's announcement moved.
func (c *servedCluster) upgrade() (moved int) {
	old := slices.Clone(c.guests)
	comparison := c.compare(c.cluster, c.podsOf(deploymentApp, nil)...)
	toSelector, requests := comparison.selector.stream(), c.startRequests()
	c.editWorkers(func(spec *clusterv1.MachineDeploymentSpec) { spec.Template.Spec.Version = "v1.34.0" })
	c.await(func() error {
		left := slices.ContainsFunc(old, func(g *guest) bool { return slices.Contains(c.guests, g) })
		return lab.Equal("an old worker runs", left, false)
	}, c.hasWorkers(3), c.isServed)

	moved = requests.failNone("a rolling upgrade")
	selector := toSelector.Stop()
	c.figure("a rolling upgrade, Cluster with a selector: %s", losses(selector))
	comparison.mustHaveLost(selector)
	return moved
}

// evacuation drains the host of a worker that has pods of both workloads. The worker boots again under the same
// name. The test brings it back to the announcing host, so that it gets the requests of both Services.
func evacuation(c *servedCluster) {
	c.addWorker()
	leaving := c.guests[slices.IndexFunc(c.guests, func(g *guest) bool { return g.host == c.announcer })]
	requests := c.startRequests()
	leaving.Edit(func(vmi *lab.VMI) { vmi.Status.EvacuationNodeName = leaving.Host })
	c.Eventually(c.holds(leaving))
	c.await(func() error { return lab.Equal("the old guest runs", slices.Contains(c.guests, leaving), false) })
	c.await(c.hasWorkers(3), c.isServed, leaving.NodeHas(func(node *corev1.Node) error {
		return lab.Equal("the Node is cordoned", node.Spec.Unschedulable, false)
	}))
	c.Must(lab.Equal("moves", requests.failNone("an evacuation"), 0))
}

// pausedCluster shows that kvfleet serves a new Service while Cluster API leaves the workers alone.
func pausedCluster(c *servedCluster) {
	requests := c.startRequests()
	c.setPaused(true)
	c.scale(3)
	added := c.expose(c.tenant.newService("added", selecting(deploymentApp), lab.ClusterPolicy))
	c.await(added.reaches(c.podsOf(deploymentApp, nil)...))
	c.keep(2*settle, c.hasWorkers(2))

	c.setPaused(false)
	c.await(c.hasWorkers(3), c.isServed)
	c.Must(lab.Equal("moves", requests.failNone("a pause"), 0))
}

// setPaused returns when Cluster API says that all Machines are in that state.
func (c *managedCluster) setPaused(paused bool) {
	c.tenant.EditCluster(func(cluster *clusterv1.Cluster) { cluster.Spec.Paused = &paused })
	c.await(func() (err error) {
		for _, machine := range c.machines() {
			got := meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.PausedCondition)
			err = errors.Join(err, lab.Equal(machine.Name+" is paused", got, paused))
		}
		return err
	})
}

// deletedCluster deletes the Cluster. Hooks keep its VMs for a while, and they must be served until they go.
func deletedCluster(c *servedCluster) {
	const hook = clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/test"
	for _, machine := range c.machines() {
		c.annotateMachine(machine.Name, hook, true)
	}
	requests := c.startRequests()
	c.tenant.DeleteCluster()
	c.await(func() error {
		stays := func(machine clusterv1.Machine) bool { return machine.DeletionTimestamp == nil }
		return lab.Equal("a Machine is not being deleted", slices.ContainsFunc(c.machines(), stays), false)
	})
	c.keep(2*settle, c.isServed)
	requests.failNone("a deletion, while the VMs run")

	for _, machine := range c.machines() {
		c.annotateMachine(machine.Name, hook, false)
	}
	c.await(func() error {
		_, err := lab.Get[clusterv1.Cluster](c.Management, c.Namespace, c.tenant.Name)
		return errors.Join(lab.Absent("the Cluster", err), lab.Equal("VMs", len(c.guests), 0))
	})
	c.tenant.Server.Kill()
	c.Eventually(c.local.service.NoTwin, c.cluster.service.NoTwin, c.local.announcedBy(), c.cluster.announcedBy())
}
