// Package headroom decides how much garbage may gather between two collections.
//
// A replica's heap is mostly caches and connections that last. They are allocated among garbage, and Go moves no
// object, so a replica keeps for good about the most heap that it had while they grew. With a fixed GOGC, it
// would either keep much more than it needs, or spend most of a handover collecting.
package headroom

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// period is how often GOGC is adjusted.
	period = time.Second
	// collectionsPerPeriod is how often a busy process may collect before it is given more headroom.
	collectionsPerPeriod = 2
	// burstBytes is room for the start of a burst, such as a drain, which comes before any adjustment.
	burstBytes = 24 << 20
	// leastPercent and mostPercent bound GOGC.
	leastPercent, mostPercent = 20, 50
)

// Adjust keeps GOGC in step with how fast the process allocates, until ctx ends.
func Adjust(ctx context.Context) {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	var allocatedBefore uint64
	var current int
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(samples)
		allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()
		if next := percent(live, allocated-allocatedBefore); next != current {
			debug.SetGCPercent(next) // this stops all goroutines for a moment
			current = next
		}
		allocatedBefore = allocated
	}, period)
}

// percent returns GOGC for a process with so many live bytes, which has allocated so many in the last period.
func percent(live, allocated uint64) int {
	wanted := 100 * max(allocated/collectionsPerPeriod, burstBytes) / max(live, 1)
	return int(min(max(wanted, leastPercent), mostPercent))
}
