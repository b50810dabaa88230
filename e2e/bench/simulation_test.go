//go:build bench

package bench

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/internal/standin"
)

// BenchmarkSimulation runs kvfleet as one of many replicas, against a stand-in for the infra cluster
// and the tenants. Each replica in turn is real, and the others are played. It fails unless the real
// one serves exactly its share.
func BenchmarkSimulation(b *testing.B) {
	tenants, replicas := setting(b, "SIM_TENANTS", "10000"), setting(b, "SIM_REPLICAS", "10")
	runs := min(replicas, setting(b, "SIM_RUNS", fmt.Sprint(replicas)))
	b.Run(fmt.Sprint("tenants=", tenants), func(b *testing.B) {
		s := newSimulation(b, tenants, replicas)
		for replica := range runs {
			s.stage(b, fmt.Sprint("replica=", replica), func(b *testing.B) figures {
				s.turnTo(replica)
				result := s.firstStart()
				maps.Copy(result, s.handover(b))
				return result
			})
		}
	})
}

// BenchmarkSimulatedStart compares the CPU time of a lone replica's first start at two sizes. On real
// servers a fleet takes minutes to build, so BenchmarkFleet has only one round of that.
func BenchmarkSimulatedStart(b *testing.B) {
	small := max(1, slices.Max(sizes(b, "TENANTS", "1000", 1))/factor)
	cpuTime := func(tenants int) time.Duration {
		s := newSimulation(b, tenants, 1)
		s.turnTo(0)
		return time.Duration(s.firstStart()["start-cpu-s"] * float64(time.Second))
	}
	inRounds(b, func(int) figures { return compare(cpuTime(small), cpuTime(factor*small)) }).report(b)
}

// noWarmUp is one more override. The stand-in's Services have no healthCheckNodePort, so the time of a
// pod's move would be the warm-up's.
const noWarmUp = `  - namespace: "*"
    policy:
      endpoints: {warmUp: 0s}
`

// simulation is a world with no lab.
type simulation struct {
	*world
	infra     *standin.Cluster
	peers     *peers
	all       []*simulatedTenant
	allocated atomic.Uint32
	// replica is the number of the real one, and share the tenants that it must serve.
	replica int
	share   []*simulatedTenant
}

func newSimulation(b *testing.B, tenants, replicas int) *simulation {
	server := standin.Start()
	b.Cleanup(server.Stop)
	w := &world{Fleet: lab.NewFleetWithoutServers(b), controller: kvfleet, policy: policy + noWarmUp}
	s := &simulation{world: w, infra: &standin.Cluster{}}
	s.infra.Created = func(object client.Object) {
		if twin, isService := object.(*corev1.Service); isService {
			s.allocate(twin)
		}
	}
	s.peers = playPeers(b, s.infra, s.Instance, replicas)
	s.shards, s.flags = s.peers.shards(), []string{"--kubeconfig=" + s.File("kubeconfig", string(server.Add(s.infra)))}
	for vm := 0; vm < tenants*vmsPerTenant; vm += vmsPerHost {
		s.infra.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: simulatedHost(vm)}})
	}
	for i := range tenants {
		s.all = append(s.all, newSimulatedTenant(server, s.infra, i))
		s.all[i].playServed(s.Instance, s.allocate)
	}
	return s
}

// allocate stores the twin with an address of its own.
func (s *simulation) allocate(twin *corev1.Service) {
	n := s.allocated.Add(1)
	twin.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{
		{IP: netip.AddrFrom4([4]byte{100, byte(64 + n>>16), byte(n >> 8), byte(n)}).String()},
	}
	s.infra.Put(twin)
}

// turnTo makes a replica the real one, with tenants that have never been served.
func (s *simulation) turnTo(replica int) {
	s.replica, s.share = replica, nil
	for _, tenant := range s.all {
		if s.owns(tenant.Namespace) {
			tenant.unserve()
			s.share = append(s.share, tenant)
		}
	}
	if len(s.share) == 0 {
		s.T.Fatalf("replica %d would have no tenant", replica)
	}
}

func (s *simulation) owns(namespace string) bool { return s.peers.replicaOf(namespace) == s.replica }

// firstStart times a replica whose shards are free, until it serves all of them.
func (s *simulation) firstStart() figures {
	s.peers.leave(s.replica)
	s.peers.release()
	s.infra.TakeRequests()
	began := time.Now()
	s.start()
	defer s.stop()
	save := s.profile("start")
	s.awaitShare()
	took, cpu := time.Since(began), s.cpuTimeOfStart()
	save()
	requests := s.takeRequests()
	s.checkShare()
	return figures{
		"tenants": float64(len(s.share)), "start-s": took.Seconds(), "start-cpu-s": cpu.Seconds(),
		"start-peak-RSS-MiB": s.usage().peakRSS,
		"start-infra-reads":  float64(len(requests.Without("leases").Reads())),
		"start-infra-writes": float64(len(requests.Without("leases").Writes())),
	}
}

// handover starts a replica while a played one holds its shards, as in a rolling update. A pod of each
// tenant moves, the shards are released, and the time runs until the last slice shows its move.
func (s *simulation) handover(b *testing.B) figures {
	s.peers.leave(s.replica)
	began := time.Now()
	s.start()
	defer s.stop()
	save := s.profile("sync")
	s.Within(limit, func() error { // it joins once it has read the infra cluster
		s.alive()
		return lab.Equal("memberships", len(s.leasesHeld("replica")), 1)
	})
	result := figures{"ready-s": time.Since(began).Seconds()}
	cpu := s.cpuTimeOfStart()
	save()
	result["ready-cpu-s"] = cpu.Seconds()
	result["ready-infra-reads"] = float64(len(s.takeRequests().Without("leases").Reads()))
	s.Must(lab.Equal("shards taken from a replica that holds them", s.leasesHeld("shard"), nil))

	for _, tenant := range s.share {
		tenant.runOn(tenant.workloads[0], tenant.VMs[1:4])
	}
	save, began = s.profile("handover"), time.Now()
	s.peers.release()
	s.awaitShare()
	result["handover-s"] = time.Since(began).Seconds()
	result["handover-cpu-s"] = (s.cpuTimeOfStart() - cpu).Seconds()
	save()
	requests := s.takeRequests().Unscheduled().Without("events")
	result["handover-infra-reads"] = float64(len(requests.Reads()))
	result["handover-infra-writes"] = float64(len(requests.Writes()))

	window := period(b, "SETTLE", "10")
	save, cpu = s.profile("rest"), s.cpuTime()
	time.Sleep(window)
	result["rest-millicores"] = 1000 * (s.cpuTime() - cpu).Seconds() / window.Seconds()
	result["rest-infra-requests/min"] = float64(len(s.takeRequests())) / window.Minutes()
	save()
	used := s.footprint(s.replicas[0])
	result["PSS-MiB"], result["peak-RSS-MiB"], result["live-heap-MiB"] = used.pss, used.peakRSS, used.liveHeap
	s.checkShare()
	return result
}

func (s *simulation) awaitShare() {
	for _, tenant := range s.share {
		s.Within(limit, func() error { s.alive(); return tenant.served() })
	}
}

// takeRequests returns the infra cluster's, and fails if one was for a tenant of another replica.
func (s *simulation) takeRequests() lab.Requests {
	requests := s.infra.TakeRequests()
	s.Must(lab.Equal("requests in other replicas' namespaces", requests.Where(func(r lab.Request) bool {
		return r.Namespace != "" && r.Namespace != lab.SystemNamespace && !s.owns(r.Namespace)
	}), nil))
	return requests
}

// leasesHeld returns the names of the real replica's Leases of one role.
func (s *simulation) leasesHeld(role string) (names []string) {
	for _, lease := range standin.List[coordinationv1.Lease](s.infra, lab.SystemNamespace) {
		holder := ptr.Deref(lease.Spec.HolderIdentity, "")
		if lease.Labels[roleLabel] == role && strings.HasPrefix(holder, s.replicas[0].ID+"_") {
			names = append(names, lease.Name)
		}
	}
	return names
}

// checkShare fails unless the replica holds its shards and serves their tenants, and has asked nothing of any other.
func (s *simulation) checkShare() {
	var shards []string
	for shard := s.replica; shard < s.shards; shard += s.peers.replicas {
		shards = append(shards, s.peers.ownership(shard, "").Name)
	}
	s.Must(lab.Equal("the replica's shards", s.leasesHeld("shard"), slices.Sorted(slices.Values(shards))))
	for _, tenant := range s.all {
		asked := len(tenant.cluster.TakeRequests()) > 0
		s.Must(lab.Equal(tenant.ID()+" has had requests", asked, s.owns(tenant.Namespace)))
		if asked {
			s.Must(tenant.served())
			s.Must(lab.Equal(tenant.ID()+" is watched", tenant.cluster.Watches() > 0, true))
		}
	}
	r, tenants := s.replicas[0], len(s.share)
	s.Eventually(r.HasTenants(tenants, "engaged"), r.Reports(float64(tenants), "kvfleet_tenants"),
		r.Reports(float64(tenants*servicesPerTenant), "kvfleet_services", "state=served"))
}
