//go:build soak

package resilience

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// inLanes calls work count times, from a few goroutines that each have a number.
func inLanes(f *lab.Fleet, lanes, count int, work func(lane int)) {
	var running sync.WaitGroup
	for lane := range lanes {
		running.Go(func() {
			for i := lane; i < count && !f.T.Failed(); i += lanes {
				work(lane)
			}
		})
	}
	if running.Wait(); f.T.Failed() {
		f.T.Fatalf("a lane has failed")
	}
}

func TestNeighbourOfATenantWithThousandsOfLoadBalancers(t *testing.T) {
	const count = 2000
	f := sharedLab.NewFleet(t)
	neighbour := newSite(f)
	crowded := buildSite(f, lab.TenantOptions{})
	inLanes(f, 8, count, func(int) { crowded.NewService(f.Lab.Unique("web")).RunOn(crowded.VMs...) })
	replica := f.Run(f.Config(manyTwinsPolicy))
	f.Eventually(neighbour.served)

	crowded.AnnounceByCluster()
	f.Eventually(replica.HasTenants(2, "engaged"))
	neighbour.requireUnhurt(fmt.Sprintf("a tenant that joins with %d load balancers", count))
	metrics, err := replica.Metrics()
	f.Must(err)
	served := metrics.Sum("kvfleet_services", "state=served")
	t.Logf("figure: by then %.0f Services were served", served)
	if served < count/20 || served > count {
		t.Error("the tenant's backlog was not being worked on throughout")
	}
}

// footprint is what a replica holds after a garbage collection.
type footprint struct{ goroutines, heapKiB, files, series int }

// measureFootprint also saves a heap profile, which `TESTFLAGS=-artifacts` keeps.
func measureFootprint(f *lab.Fleet, replica *lab.Replica, pprofAddress, profilePath string) footprint {
	// The second collection empties the pools that the first only set aside.
	var profile []byte
	for range 2 {
		response, err := http.Get("http://" + pprofAddress + "/debug/pprof/heap?gc=1&debug=1")
		f.Must(err)
		profile, err = io.ReadAll(response.Body)
		f.Must(errors.Join(err, response.Body.Close(), os.WriteFile(profilePath, profile, 0o600)))
	}
	metrics, err := replica.Metrics()
	f.Must(err)
	found := footprint{
		goroutines: int(metrics.Sum("go_goroutines")), files: int(metrics.Sum("process_open_fds")),
	}
	// The profile's figure is taken before it is written. The metrics' would count its buffers.
	_, heap, _ := strings.Cut(string(profile), "# HeapAlloc = ")
	_, err = fmt.Sscan(heap, &found.heapKiB)
	f.Must(err)
	found.heapKiB >>= 10
	for _, family := range metrics {
		found.series += len(family.GetMetric())
	}
	if found.goroutines == 0 || found.files == 0 {
		f.T.Fatalf("a metric is missing: %+v", found)
	}
	return found
}

func TestEngageAndDisengageCyclesLeaveNothing(t *testing.T) {
	const lanes, warmUp = 5, 5
	cycles := 100
	if measuring {
		cycles = 500
	}
	f := sharedLab.NewFleet(t)
	var services []*lab.Service
	for range lanes {
		services = append(services, f.BuildTenant(lab.TenantOptions{}).NewService("web"))
	}
	pprofAddress := lab.FreeAddress()
	replica := f.Run("--offboard-grace=10ms", "--pprof-bind-address="+pprofAddress)

	// Each cycle has a new name, so that whatever is kept by name piles up.
	cycle := func(lane int) {
		web, tenant := services[lane], services[lane].Tenant
		tenant.Name = f.Lab.Unique("tenant")
		vm := tenant.NewVM().Join()
		web.RunOn(vm)
		tenant.AnnounceBySecret()
		f.Eventually(web.RoutesTo(vm), web.HasAddress)
		tenant.DeleteSecret(tenant.Name)
		vm.Delete()
		f.Eventually(web.NoTwin)
		f.Delete(tenant.Server, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: vm.Node}})
	}
	run := func(count int) {
		inLanes(f, lanes, count, cycle)
		f.Eventually(replica.Reports(0, "kvfleet_tenants"))
	}
	run(warmUp)
	before := measureFootprint(f, replica, pprofAddress, filepath.Join(t.ArtifactDir(), "before.pprof"))
	run(cycles)
	// Timers keep a closed connection in memory for a while.
	for rested := 10 * time.Second; ; rested += 10 * time.Second {
		time.Sleep(10 * time.Second)
		after := measureFootprint(f, replica, pprofAddress, filepath.Join(t.ArtifactDir(), "after.pprof"))
		t.Logf("figure: %+v before %d cycles, and %+v %v after them", before, cycles, after, rested)
		// The margins are far below one a cycle, or for the heap a few KiB. A series appears with the
		// first write that meets a conflict.
		if after.goroutines <= before.goroutines+5 && after.files <= before.files+2 &&
			after.series <= before.series+20 &&
			after.heapKiB <= before.heapKiB+500 {
			return
		}
		if rested >= 150*time.Second {
			t.Fatal("the footprint has grown")
		}
	}
}
