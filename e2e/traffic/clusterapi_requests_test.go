//go:build linux && traffic && clusterapi

package traffic

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

// servedCluster has a Local Service for its DaemonSet, and a Cluster Service for its Deployment.
type servedCluster struct {
	*managedCluster
	replica        *lab.Replica
	local, cluster *frontend
	// announcer is the host that MetalLB prefers for the Local Service.
	announcer *network.Node
}

// serveManagedCluster starts kvfleet, and waits until both Services answer from two workers.
func (s *site) serveManagedCluster() *servedCluster {
	c := &servedCluster{replica: s.Run()}
	c.managedCluster = s.newManagedCluster()
	c.createWorkloads()
	c.local = s.expose(c.tenant.newService(daemonApp, selecting(daemonApp)))
	c.cluster = s.expose(c.tenant.newService(deploymentApp, selecting(deploymentApp), lab.ClusterPolicy))
	c.await(c.isServed)
	c.announcer = c.local.announcer()
	return c
}

func selecting(app string) func(*corev1.Service) {
	return func(service *corev1.Service) { service.Spec.Selector = appLabels(app) }
}

// isServed holds when every VM is a ready endpoint of both twins, and the pods answer.
func (c *servedCluster) isServed() error {
	var vms []*lab.VM
	for _, g := range c.guests {
		vms = append(vms, g.VM)
	}
	isRouted := lab.All(c.runsAllPods, c.local.service.RoutesTo(vms...), c.cluster.service.RoutesTo(vms...))
	if err := isRouted(); err != nil {
		return err
	}
	hosts, err := c.local.announcers()
	if err != nil || len(hosts) != 1 {
		return cmp.Or(err, fmt.Errorf("the Local Service is announced by %v", hosts))
	}
	localPods, clusterPods := c.podsOf(daemonApp, hosts[0]), c.podsOf(deploymentApp, nil)
	return lab.All(c.local.reaches(localPods...), c.cluster.reaches(clusterPods...))()
}

// addWorker adds a third worker on the announcing host. It has only the DaemonSet's pod.
func (c *servedCluster) addWorker() *guest {
	c.nextHost = c.announcer
	c.scale(3)
	c.await(c.hasWorkers(3), c.isServed)
	return c.guests[2]
}

// holds is true while both twins hold one VM back, and have all others ready.
func (c *servedCluster) holds(held *guest) lab.Check {
	states := map[lab.RouteState][]*lab.VM{lab.Unready: {held.VM}}
	for _, g := range c.guests {
		if g != held {
			states[lab.Ready] = append(states[lab.Ready], g.VM)
		}
	}
	return lab.All(c.local.service.RoutesBy(states), c.cluster.service.RoutesBy(states))
}

// steadyRequests go to both Services, while the Local one's announcement is watched.
type steadyRequests struct {
	c                  *servedCluster
	toLocal, toCluster *network.Stream
	stopWatching       func() []announcementMove
}

func (c *servedCluster) startRequests() *steadyRequests {
	return &steadyRequests{c, c.local.stream(), c.cluster.stream(), c.local.watchAnnouncement()}
}

// failNone ends the requests and prints what was lost. Only a move of the Local Service's announcement
// excuses a failure. It returns how often that moved.
func (r *steadyRequests) failNone(event string) (moved int) {
	c := r.c
	c.t.Helper()
	c.keep(settle)
	r.toCluster.Abandon()
	local, cluster, moves := r.toLocal.Stop(), r.toCluster.Stop(), r.stopWatching()
	c.figure("%s, Cluster: %s", event, losses(cluster))
	c.figure("%s, Local:   %s; moves of the announcement: %d", event, losses(local), len(moves))

	local = slices.DeleteFunc(local, func(result network.Result) bool {
		return slices.ContainsFunc(moves, func(m announcementMove) bool { return m.covers(result.Sent) })
	})
	for name, results := range map[string][]network.Result{"Cluster": cluster, "Local": local} {
		failed := slices.DeleteFunc(results, func(result network.Result) bool { return result.Err == nil })
		slices.SortFunc(failed, func(a, b network.Result) int { return a.Sent.Compare(b.Sent) })
		if len(failed) > 0 {
			c.t.Errorf("%d requests to the %s Service failed outside the moves %v:\nfirst %v\nlast  %v",
				len(failed), name, moves, failed[0], failed[len(failed)-1])
		}
	}
	return len(moves)
}

// announcementMove lasts from the last ARP request that only one host answered to the first that only another did.
type announcementMove struct{ from, to time.Time }

// covers allows for the minSyncPeriod of the new host's kube-proxy, which is one second.
func (m announcementMove) covers(sent time.Time) bool {
	return sent.After(m.from) && sent.Before(m.to.Add(time.Second))
}

func (m announcementMove) String() string {
	return m.from.Format(time.StampMilli) + " to " + m.to.Format(time.StampMilli)
}

// watchAnnouncement asks by ARP who announces the address, until stop is called or the test ends.
func (f *frontend) watchAnnouncement() (stop func() []announcementMove) {
	ctx, cancel := context.WithCancel(f.site.t.Context())
	current, seen := f.announcer(), time.Now()
	var moves []announcementMove
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for ctx.Err() == nil {
			asked := time.Now()
			if hosts, err := f.announcers(); err == nil && len(hosts) == 1 {
				if hosts[0] != current {
					moves = append(moves, announcementMove{seen, asked})
				}
				current, seen = hosts[0], asked
			}
		}
	})
	return func() []announcementMove {
		cancel()
		watcher.Wait()
		return moves
	}
}
