package remote

import (
	"fmt"
	"maps"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	// The heap is sampled again whenever the tenants have grown by this much.
	sampleEveryBytes = 1 << 20
	// refusalTTL is how long the size of a refused tenant is remembered if it does not connect again.
	refusalTTL = 10 * time.Minute
)

// processBudget is shared by all connections, since the memory limit is the process's.
var processBudget = newMemoryBudget(sampleHeap)

// heapSample is what the Go runtime reports of the process's memory.
type heapSample struct {
	// limit is GOMEMLIMIT, which `kvfleet run` derives from its cgroup unless it is set. With neither
	// it is the largest int64, and no tenant is ever refused.
	limit int64
	// live is the heap that the last garbage collection found in use, plus the goroutines' stacks.
	live int64
	// collections counts the garbage collections so far.
	collections uint64
}

func sampleHeap() heapSample {
	samples := []metrics.Sample{
		{Name: "/gc/gomemlimit:bytes"},
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/gc/cycles/total:gc-cycles"},
	}
	metrics.Read(samples)
	return heapSample{
		limit:       int64(samples[0].Value.Uint64()),
		live:        int64(samples[1].Value.Uint64() + samples[2].Value.Uint64()),
		collections: samples[3].Value.Uint64(),
	}
}

// memoryBudget bounds the memory that all tenants hold together. When they exceed it, the connection
// that holds the most is closed. Otherwise tenants that are each within their own limits could have the
// replica killed, and then the next replica that takes their shards.
type memoryBudget struct {
	sample func() heapSample

	mu       sync.Mutex
	accounts map[*memoryAccount]struct{}
	// used is the sum of the accounts, and peakUsed its highest value since the last collection that was seen.
	used, peakUsed int64
	// grown counts the bytes that were added since the last sample.
	grown int64
	heap  heapSample
	// other estimates the live memory that is in no account, such as the caches of the infra cluster.
	other int64
	// refused has the tenants that were refused and have not synced since.
	refused map[tenant.ID]refusal
}

// refusal is how much a tenant held when it was refused.
type refusal struct {
	bytes int64
	at    time.Time
}

// memoryAccount counts what one connection holds.
type memoryAccount struct {
	budget *memoryBudget
	tenant tenant.ID
	// refuse closes the connection.
	refuse func(error)
	// bytes is guarded by the budget's lock.
	bytes int64
}

func newMemoryBudget(sample func() heapSample) *memoryBudget {
	return &memoryBudget{
		sample:   sample,
		accounts: map[*memoryAccount]struct{}{},
		refused:  map[tenant.ID]refusal{},
	}
}

// open returns the account of a new connection. refuse must not block or use the budget.
func (b *memoryBudget) open(id tenant.ID, refuse func(error)) *memoryAccount {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.accounts) == 0 {
		b.updateHeap()
	}
	account := &memoryAccount{budget: b, tenant: id, refuse: refuse}
	b.accounts[account] = struct{}{}
	return account
}

// add records that the connection holds more bytes, or fewer if bytes is negative. Growth may have this
// or another connection refused.
func (a *memoryAccount) add(bytes int64) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, open := b.accounts[a]; !open {
		return
	}
	a.bytes += bytes
	b.used += bytes
	if bytes <= 0 {
		return
	}
	b.peakUsed = max(b.peakUsed, b.used)
	b.grown += bytes
	if b.grown >= sampleEveryBytes {
		b.updateHeap()
	}
	for b.used > b.capacity() {
		b.refuseLargest()
	}
}

// synced records that the tenant's objects have all been read, so it fits for now.
func (a *memoryAccount) synced() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if _, open := a.budget.accounts[a]; open {
		delete(a.budget.refused, a.tenant)
	}
}

// close gives back all that the connection held. It may be called more than once.
func (a *memoryAccount) close() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.budget.remove(a)
}

func (b *memoryBudget) remove(account *memoryAccount) {
	b.used -= account.bytes
	account.bytes = 0
	delete(b.accounts, account)
}

func (b *memoryBudget) updateHeap() {
	heap := b.sample()
	if heap.collections != b.heap.collections {
		// The peak is subtracted because the collection may have run before a closed connection was freed.
		b.other = max(0, heap.live-b.peakUsed)
		b.peakUsed = b.used
	}
	b.heap, b.grown = heap, 0
}

// capacity is what the tenants may hold together. It leaves a quarter of the memory limit free for the
// garbage collector and for work in progress. It is at most half of the limit, because the accounts are
// estimates. It is at least an eighth, because refusing small tenants would free next to nothing when
// something else fills the memory.
func (b *memoryBudget) capacity() int64 {
	limit := b.heap.limit
	available := limit - limit/4 - b.other
	return min(max(available, limit/8), limit/2)
}

// refuseLargest closes the connection that holds the most. A tenant that is connecting again after a
// refusal counts with the size that it had then. Otherwise it would displace a tenant that is being
// served, and the large tenants would take turns.
func (b *memoryBudget) refuseLargest() {
	maps.DeleteFunc(b.refused, func(_ tenant.ID, r refusal) bool { return time.Since(r.at) > refusalTTL })
	var largest *memoryAccount
	var largestBytes int64
	for account := range b.accounts {
		earlier, wasRefused := b.refused[account.tenant]
		bytes := max(account.bytes, earlier.bytes)
		winsTie := bytes == largestBytes && wasRefused
		if largest == nil || bytes > largestBytes || winsTie {
			largest, largestBytes = account, bytes
		}
	}
	b.remove(largest)
	b.refused[largest.tenant] = refusal{bytes: largestBytes, at: time.Now()}
	largest.refuse(fmt.Errorf(
		"%w: the replica is near its memory limit of %d MiB, and this tenant is its largest, with %d MiB; "+
			"give kvfleet more memory or more replicas", ErrLimit, b.heap.limit>>20, largestBytes>>20))
}
