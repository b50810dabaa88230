//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const vmsPerTenant, servicesPerTenant = 5, 3

// BenchmarkFleet starts a controller on tenants that it has never served, and measures the time to
// serve every Service, and the memory. kvfleet is then restarted, and its largest fleet goes through
// the other stages.
func BenchmarkFleet(b *testing.B) {
	all, mostForKCCM := sizes(b, "TENANTS", "20,100,1000", 1), setting(b, "KCCM_TENANTS", "100")
	sideBySide(b, func(b *testing.B, c controller) {
		var smaller growth
		var smallerRestarts restarts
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
					f.stage(b, "silent", f.silentGuests)
					f.stage(b, "status", f.status)
				}
				if c == kvfleet {
					f.stage(b, "restart", func(b *testing.B) figures { return f.restart(b, &smallerRestarts) })
				}
				if allStages {
					f.stage(b, "replicas", f.threeReplicas)
					f.stage(b, "rolling", f.rollingRestart)
					f.stage(b, "crash", f.crash)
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
	settled, result, compared := time.After(f.settling), figures{"start-s": took.Seconds()}, []string{"start-s"}
	if f.controller == kvfleet {
		result["start-cpu-s"], compared = f.cpuTimeOfStart().Seconds(), append(compared, "start-cpu-s")
	}
	<-settled
	used := f.usage()
	result["PSS-MiB"], result["cpu-s"] = used.pss, used.cpuSeconds
	if f.controller == kvfleet {
		r := f.replicas[0]
		result["peak-RSS-MiB"], result["gc-cpu-%"] = used.peakRSS, f.gcPercent(r)
		result["goroutines"] = f.scrape(r)("go_goroutines")
		result["stacks-MiB"] = f.scrape(r)("go_memstats_stack_inuse_bytes") / mebibyte
		result["live-heap-MiB"] = f.liveHeap(r)
	}
	if smaller.last != nil {
		result["PSS-MiB/further-tenant"] = (used.pss - smaller.last["PSS-MiB"]) / float64(len(f.tenants)-smaller.size)
	}
	smaller.add(len(f.tenants), result, compared...)
	return result
}

// rest counts every request, Leases and watches included, while nothing changes. By default it lasts until
// each watch has been renewed.
func (f *fleet) rest(b *testing.B) figures {
	window := period(b, "REST", "150")
	f.awaitRest()
	f.resetRequests()
	defer f.profile("rest")()
	before, connections := f.usage(), lab.AllGuestsConnections.Load()
	time.Sleep(window)
	after := f.usage()
	connections = lab.AllGuestsConnections.Load() - connections
	toInfra, toTenants := f.Infra.Requests(), 0
	for _, tenant := range f.tenants {
		toTenants += len(tenant.Proxy.Requests())
	}
	f.awaitEngaged()
	return figures{
		"millicores":               1000 * (after.cpuSeconds - before.cpuSeconds) / window.Seconds(),
		"PSS-MiB":                  after.pss,
		"guests-checked":           f.scrape(f.replicas[0])("kvfleet_vms_checked"),
		"guest-connections/s":      float64(connections) / window.Seconds(),
		"infra-requests/min":       float64(len(toInfra)) / window.Minutes(),
		"infra-non-lease-reqs/min": float64(len(toInfra.Without("leases"))) / window.Minutes(),
		"requests/tenant/min":      float64(toTenants) / float64(len(f.tenants)) / window.Minutes(),
	}
}

// silentGuests has one guest after another stop answering, and times each until its slice no longer has it ready.
func (f *fleet) silentGuests(*testing.B) figures {
	var took samples
	for i := range min(5, len(f.tenants)) {
		w := f.workloads[i*servicesPerTenant]
		var end func()
		took = append(took, f.timeUntilServed([]*workload{w}, func() { w.on, end = w.all[1:], w.all[0].Silence() }))
		end()
		w.on = w.all
	}
	f.awaitServed(f.workloads...)
	return figures{"p50-ms": took.ms(50), "max-ms": took.ms(100)}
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

// restarts are the CPU times of one fleet's restarts, by round.
type restarts struct {
	tenants    int
	cpuSeconds []float64
}

// restart times a new replica until every tenant is engaged, and counts its writes, Leases aside. It
// sets the CPU time of each round against that of the smaller fleet, whose place it then takes.
func (f *fleet) restart(b *testing.B, smaller *restarts) figures {
	own, writes := restarts{tenants: len(f.tenants)}, 0
	result := inRounds(b, func(round int) figures {
		if round > 0 {
			writes += len(f.requests().Writes())
		}
		took, cpu := f.startAgain()
		own.cpuSeconds = append(own.cpuSeconds, cpu.Seconds())
		measured := figures{"engaged-s": took.Seconds(), "cpu-s": cpu.Seconds()}
		if smaller.tenants > 0 {
			measured[fmt.Sprint("x-cpu-of-", smaller.tenants)] = cpu.Seconds() / smaller.cpuSeconds[round]
		}
		return measured
	})
	*smaller = own
	f.settleRestart()
	if late := f.requests().Writes(); len(late) > 0 {
		b.Logf("the last restart wrote: %v", slices.Compact(slices.Sorted(slices.Values(late.Summary()))))
	}
	result["writes"], result["PSS-MiB"] = float64(writes+len(f.requests().Writes())), f.restarted.pss
	return result
}

// startAgain replaces the replica, once all tenants are served.
func (f *fleet) startAgain() (engaged, cpu time.Duration) {
	f.stop()
	f.resetRequests()
	began := time.Now()
	f.start()
	defer f.profile("restart")()
	f.awaitSynced()
	f.awaitEngaged()
	engaged = time.Since(began)
	return engaged, f.cpuTimeOfStart()
}

func (f *fleet) settleRestart() {
	time.Sleep(f.settling)
	f.Eventually(f.replicas[0].Reports(float64(len(f.workloads)), "kvfleet_services", "state=served"))
	f.restarted = f.footprint(f.replicas[0])
}

// threeReplicas gives the least and the most that one of three replicas holds, as a share of what a
// single one holds above an empty one.
func (f *fleet) threeReplicas(*testing.B) figures {
	if f.restarted == (footprint{}) {
		f.startAgain()
		f.settleRestart()
	}
	f.stop()
	for range 3 {
		f.start()
	}
	f.awaitEngaged()
	time.Sleep(f.settling)
	shares := map[string][]float64{}
	for _, r := range f.replicas {
		own, tenants := f.footprint(r), f.scrape(r)("kvfleet_tenants", "state=engaged")/float64(len(f.tenants))
		memory := (own.anonymous - f.empty.anonymous) / (f.restarted.anonymous - f.empty.anonymous)
		liveHeap := (own.liveHeap - f.empty.liveHeap) / (f.restarted.liveHeap - f.empty.liveHeap)
		for unit, share := range map[string]float64{
			"PSS-MiB": own.pss, "tenant-share": tenants, "memory-share": memory, "live-heap-share": liveHeap,
			"memory-points-over": 100 * (memory - tenants), "live-heap-points-over": 100 * (liveHeap - tenants),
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
