//go:build bench

package bench

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/prometheus/procfs"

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
		stat, err := proc.Stat()
		w.Must(err)
		sum.pss += float64(memory.Pss) / mebibyte
		sum.anonymous += float64(memory.Anonymous) / mebibyte
		sum.peakRSS += float64(status.VmHWM) / mebibyte
		sum.cpuSeconds += stat.CPUTime()
	}
	return sum
}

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
	for range 2 { // what a sync.Pool holds survives one
		response, err := http.Get("http://" + r.pprofAddress + "/debug/pprof/heap?gc=1")
		w.Must(err)
		profile, err = io.ReadAll(response.Body)
		w.Must(errors.Join(err, response.Body.Close(), lab.Equal("status of the heap profile", response.StatusCode, http.StatusOK)))
	}
	if folder := os.Getenv("PROFILES"); folder != "" {
		w.Must(os.WriteFile(filepath.Join(folder, fmt.Sprintf("%d-tenants-%s.heap", len(w.tenants), r.ID)), profile, 0o600))
	}
	return w.scrape(r)("go_gc_heap_live_bytes") / mebibyte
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
