//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const vmsPerTenant, servicesPerTenant = 5, 3

// BenchmarkFleet starts a controller on tenants that it has never served, and measures the time to
// serve every Service, and the memory. kvfleet's largest fleet then goes through the other stages.
func BenchmarkFleet(b *testing.B) {
	all, mostForKCCM := sizes(b, "TENANTS", "20,100,1000", 1), setting(b, "KCCM_TENANTS", "100")
	sideBySide(b, func(b *testing.B, c controller) {
		var smaller growth
		for _, size := range all {
			if c == kccm && size > mostForKCCM {
				break
			}
			b.Run(fmt.Sprint("tenants=", size), func(b *testing.B) {
				f := &fleet{world: newWorld(b, c, lab.Options{}), settling: period(b, "SETTLE", "10")}
				allStages := c == kvfleet && size == slices.Max(all)
				if allStages {
					f.empty = f.emptyFootprint()
				}
				f.build(size)
				started := f.firstStart(&smaller)
				f.stage(b, "start", func(*testing.B) figures { return started })
				if allStages {
					f.stage(b, "rest", f.rest)
					f.stage(b, "status", f.status)
					f.stage(b, "restart", f.restart)
					f.stage(b, "drain", f.drain)
					f.stage(b, "replicas", f.threeReplicas)
				}
			})
		}
	})
}

type fleet struct {
	*world
	// workloads are in the order of tenants.
	workloads []*workload
	// settling is the wait before memory is read.
	settling time.Duration
	// empty is a replica with no tenants, and restarted one that found all of them served.
	empty, restarted footprint
}

func (f *fleet) build(size int) {
	f.tenants, f.workloads = make([]*lab.Tenant, size), make([]*workload, size*servicesPerTenant)
	f.each(size, builders, func(i int) {
		tenant := f.buildTenant(nil, vmsPerTenant).AnnounceByCluster()
		f.tenants[i] = tenant
		for j := range servicesPerTenant {
			f.workloads[i*servicesPerTenant+j] = deploy(tenant, fmt.Sprint("web-", j), tenant.VMs[:3])
		}
	})
}

func (f *fleet) firstStart(smaller *growth) figures {
	took := f.coldStart(f.workloads...)
	time.Sleep(f.settling)
	used := f.usage()
	result := figures{"start-s": took.Seconds(), "PSS-MiB": used.pss, "cpu-s": used.cpuSeconds}
	if f.controller == kvfleet {
		r := f.replicas[0]
		result["peak-RSS-MiB"], result["gc-cpu-%"], result["goroutines"] = used.peakRSS, f.gcPercent(r), f.scrape(r)("go_goroutines")
		result["stacks-MiB"] = f.scrape(r)("go_memstats_stack_inuse_bytes") / mebibyte
		result["live-heap-MiB"] = f.liveHeap(r)
	}
	if smaller.last != nil {
		result["PSS-MiB/further-tenant"] = (used.pss - smaller.last["PSS-MiB"]) / float64(len(f.tenants)-smaller.size)
	}
	smaller.add(len(f.tenants), result, "start-s")
	return result
}

// rest counts every request, Leases and watches included, while nothing changes.
func (f *fleet) rest(b *testing.B) figures {
	window := period(b, "REST", "30")
	f.awaitRest()
	f.resetRequests()
	before := f.usage()
	time.Sleep(window)
	cpu := f.usage().cpuSeconds - before.cpuSeconds
	toInfra, toTenants := f.Infra.Requests(), 0
	for _, tenant := range f.tenants {
		toTenants += len(tenant.Proxy.Requests())
	}
	f.awaitEngaged()
	return figures{
		"millicores":               1000 * cpu / window.Seconds(),
		"infra-requests/min":       float64(len(toInfra)) / window.Minutes(),
		"infra-non-lease-reqs/min": float64(len(toInfra.Without("leases"))) / window.Minutes(),
		"requests/tenant/min":      float64(toTenants) / float64(len(f.tenants)) / window.Minutes(),
	}
}

// status times a `kvfleet status` that finds nothing wrong and names every tenant.
func (f *fleet) status(*testing.B) figures {
	var took time.Duration
	f.Eventually(func() error {
		began := time.Now()
		result := f.Exec("status", "--kubeconfig="+f.Lab.Infra.Kubeconfig, "--instance="+f.Instance)
		took = time.Since(began)
		if result.ExitCode != 0 {
			return fmt.Errorf("kvfleet status ended with %d: %.1000s", result.ExitCode, result.Stderr+result.Stdout)
		}
		words := strings.Fields(strings.ReplaceAll(result.Stdout, "/", " "))
		for _, tenant := range f.tenants {
			if !slices.Contains(words, tenant.Name) {
				return fmt.Errorf("kvfleet status leaves out %s", tenant.ID())
			}
		}
		return nil
	})
	return figures{"status-s": took.Seconds()}
}

// restart times a new replica until every tenant is engaged, and counts its writes, Leases aside.
func (f *fleet) restart(*testing.B) figures {
	f.stop()
	f.resetRequests()
	began := time.Now()
	f.start()
	f.awaitEngaged()
	took := time.Since(began)
	time.Sleep(f.settling)
	f.Eventually(f.replicas[0].Reports(float64(len(f.workloads)), "kvfleet_services", "state=served"))
	f.restarted = f.footprint(f.replicas[0])
	return figures{"engaged-s": took.Seconds(), "writes": float64(len(f.requests().Writes())), "PSS-MiB": f.restarted.pss}
}

// drain migrates at once the two VMs that each of 100 tenants has on the first host. The time runs
// from the reports that the guests have resumed; the writes are counted over all of KubeVirt's steps.
// It then stops kvfleet and migrates them again, writing each slice by hand, once.
func (f *fleet) drain(*testing.B) figures {
	tenants := f.tenants[:min(100, len(f.tenants))]
	moved := f.workloads[:len(tenants)*servicesPerTenant]
	var vms []*lab.VM
	for _, tenant := range tenants {
		vms = append(vms, tenant.VMs[:2]...)
	}
	f.each(len(vms), builders, func(i int) {
		if vms[i].Launcher == "" {
			vms[i].CreateLauncherPod()
		}
	})
	migrations := make([]*lab.Migration, len(vms))
	begin := func() { f.each(len(vms), builders, func(i int) { migrations[i] = vms[i].BeginMigration() }) }
	resume := func() { f.each(len(vms), len(vms), func(i int) { migrations[i].Resume() }) }
	complete := func() { f.each(len(vms), builders, func(i int) { migrations[i].Complete() }) }

	f.resetRequests()
	begin()
	f.awaitRest()
	took := f.timeUntilServed(moved, resume)
	complete()
	f.awaitRest()
	writes := len(f.requests().Without("events").Writes())

	f.stop()
	begin()
	time.Sleep(f.settling / 5) // for the API servers to close its watches
	bare := f.timeUntilServed(moved, func() {
		resume()
		f.each(len(moved), len(moved), func(i int) { f.rewriteSlices(moved[i]) })
	})
	complete()
	return figures{
		"drain-s": took.Seconds(), "bare-s": bare.Seconds(), "x-bare": took.Seconds() / bare.Seconds(),
		"vms": float64(len(vms)), "slices": float64(len(moved)), "writes": float64(writes),
	}
}

func (f *fleet) rewriteSlices(w *workload) {
	for _, slice := range f.slicesOf(w) {
		for i := range slice.Endpoints {
			follows(&slice.Endpoints[i], w.on)
		}
		f.Must(f.Lab.Infra.Update(f.Context(), slice))
	}
}

func follows(endpoint *discoveryv1.Endpoint, vms []*lab.VM) {
	for _, vm := range vms {
		if vm.Name == endpoint.TargetRef.Name {
			endpoint.Addresses, endpoint.NodeName = []string{vm.IPv4}, &vm.Host
		}
	}
}

// threeReplicas gives the least and the most that one of three replicas holds, as a share of what a
// single one holds above an empty one.
func (f *fleet) threeReplicas(b *testing.B) figures {
	if f.restarted == (footprint{}) {
		f.restart(b)
	}
	f.stop()
	for range 3 {
		f.start()
	}
	f.awaitEngaged()
	time.Sleep(f.settling)
	shares := map[string][]float64{}
	for _, r := range f.replicas {
		own := f.footprint(r)
		for unit, share := range map[string]float64{
			"PSS-MiB":         own.pss,
			"memory-share":    (own.anonymous - f.empty.anonymous) / (f.restarted.anonymous - f.empty.anonymous),
			"live-heap-share": (own.liveHeap - f.empty.liveHeap) / (f.restarted.liveHeap - f.empty.liveHeap),
			"tenant-share":    f.scrape(r)("kvfleet_tenants", "state=engaged") / float64(len(f.tenants)),
		} {
			shares[unit] = append(shares[unit], share)
		}
	}
	result := figures{}
	for unit, values := range shares {
		result[unit+"-min"], result[unit+"-max"] = slices.Min(values), slices.Max(values)
	}
	return result
}
