package node

import (
	"maps"
	"sync"
	"time"
)

// When a VM moves, its slices and its Node both need a write, and only a late slice loses traffic. So a
// Node's new address waits for a moment, and for longer while a host is being drained.
const (
	addressDelay        = 100 * time.Millisecond
	addressDelayInDrain = 2 * time.Second
	// A drain is under way if VMs of drainNamespaces namespaces have moved within drainWindow. It takes several,
	// so that one tenant cannot delay the others' Nodes.
	drainNamespaces = 3
	drainWindow     = time.Second
)

// drainDetector notices when VMs of several namespaces get new addresses at once.
type drainDetector struct {
	mu sync.Mutex
	// lastMoves has, by namespace, when a VM last got a new address.
	lastMoves map[string]time.Time
}

func (d *drainDetector) noteMove(namespace string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lastMoves == nil {
		d.lastMoves = map[string]time.Time{}
	}
	d.lastMoves[namespace] = time.Now()
}

// addressDelay returns how long after a move the Node's address is written.
func (d *drainDetector) addressDelay() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.lastMoves, func(_ string, at time.Time) bool { return time.Since(at) > drainWindow })
	if len(d.lastMoves) >= drainNamespaces {
		return addressDelayInDrain
	}
	return addressDelay
}
