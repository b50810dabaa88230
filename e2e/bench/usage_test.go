//go:build bench

package bench

import (
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const mebibyte = 1 << 20

// usage is what processes have taken from the machine. Memory is in MiB.
type usage struct {
	// pss is the proportional set size, in which the pages of a shared binary count once.
	pss float64
	// anonymous leaves the binary out, so it does not depend on how many copies run.
	anonymous  float64
	peakRSS    float64
	cpuSeconds float64
}

func (w *world) usage() usage { return w.usageOf(w.processes...) }

func (w *world) usageOf(processes ...*lab.Process) (sum usage) {
	w.alive()
	for _, process := range processes {
		proc, err := procfs.NewProc(process.PID())
		w.Must(err)
		memory, err := proc.ProcSMapsRollup()
		w.Must(err)
		status, err := proc.NewStatus()
		w.Must(err)
		sum.pss += float64(memory.Pss) / mebibyte
		sum.anonymous += float64(memory.Anonymous) / mebibyte
		sum.peakRSS += float64(status.VmHWM) / mebibyte
		sum.cpuSeconds += w.cpuTimeOf(process).Seconds()
	}
	return sum
}

// cpuTimeOf reads the scheduler's count, which is in nanoseconds. /proc/PID/stat has steps of 10 ms.
func (w *world) cpuTimeOf(process *lab.Process) time.Duration {
	const schedulerClock = 2 // the clock's ID is made as in clock_getcpuclockid(3)
	var used unix.Timespec
	w.Must(unix.ClockGettime(int32(^process.PID()<<3|schedulerClock), &used))
	return time.Duration(used.Nano())
}

// cpuTime is that of the one replica, so far.
func (w *world) cpuTime() time.Duration {
	w.alive()
	return w.cpuTimeOf(w.replicas[0].Process)
}

// cpuTimeAtRest is cpuTime after the first window in which the replica uses less than percent of a
// core. Unlike a scrape, this wait costs the replica nothing.
func (w *world) cpuTimeAtRest(window time.Duration, percent int) time.Duration {
	for deadline := time.Now().Add(limit); ; {
		before := w.cpuTime()
		time.Sleep(window)
		now := w.cpuTime()
		if now-before < window*time.Duration(percent)/100 {
			return now
		}
		if time.Now().After(deadline) {
			w.T.Fatalf("not at rest within %v: %v of CPU time in the last %v", limit, now-before, window)
		}
	}
}

// cpuTimeOfStart is cpuTimeAtRest for a whole fleet, whose Leases and connections are never quite still.
func (w *world) cpuTimeOfStart() time.Duration { return w.cpuTimeAtRest(500*time.Millisecond, 10) }

// scrape returns a function that gives a family's sum in one scrape, and fails if there is no such family.
func (w *world) scrape(r replica) func(family string, labels ...string) float64 {
	metrics, err := r.Metrics()
	w.Must(err)
	return func(family string, labels ...string) float64 {
		if metrics[family] == nil {
			w.T.Fatalf("%s serves no %s", r.ID, family)
		}
		return metrics.Sum(family, labels...)
	}
}

// gcPercent is the garbage collector's share of the CPU time that a replica has used so far.
func (w *world) gcPercent(r replica) float64 {
	sum := w.scrape(r)
	busy := sum("go_cpu_classes_total_cpu_seconds_total") - sum("go_cpu_classes_idle_cpu_seconds_total")
	return 100 * sum("go_cpu_classes_gc_total_cpu_seconds_total") / busy
}

// liveHeap forces a collection, so it must come after any reading of usage that it goes with.
func (w *world) liveHeap(r replica) float64 {
	var profile []byte
	var seen []float64
	// What a sync.Pool holds survives one collection, and so does all that is allocated during one.
	for range 3 {
		w.fetchProfile(r, "heap?gc=1")
		profile = w.fetchProfile(r, "heap?gc=1")
		seen = append(seen, w.scrape(r)("go_gc_heap_live_bytes"))
	}
	w.saveProfile(r, "live.heap", profile)
	return slices.Min(seen) / mebibyte
}

// footprint is the memory of one replica.
type footprint struct {
	usage
	liveHeap float64
}

func (w *world) footprint(r replica) footprint {
	return footprint{usage: w.usageOf(r.Process), liveHeap: w.liveHeap(r)}
}

// emptyFootprint runs kvfleet before the world has tenants.
func (w *world) emptyFootprint() footprint {
	w.start()
	defer w.stop()
	w.awaitEngaged()
	return w.footprint(w.replicas[0])
}
