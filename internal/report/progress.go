package report

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/text"
)

// ProgressAnnotation holds a replica's Progress on its membership Lease, as JSON.
const ProgressAnnotation = names.Prefix + "reports"

const (
	// maxOutdated bounds the size of a Progress. A shard whose outdated reports do not fit is left out.
	maxOutdated = 20
	// maxCause bounds what a Progress repeats of an error.
	maxCause = 300
)

// Progress says which of a replica's reports can be trusted. Its JSON is stored, so fields may be added
// but not changed.
type Progress struct {
	// Shards are those in which every tenant has a current report, except for the Outdated ones.
	Shards   []int      `json:"shards,omitempty"`
	Outdated []Outdated `json:"outdated,omitempty"`
	// WriteError is why a report of one of the other shards could not be written.
	WriteError string `json:"writeError,omitempty"`
	// StaleResources are those of the infra and management clusters that the replica cannot watch.
	// WatchError is the error of the first.
	StaleResources []string `json:"staleResources,omitempty"`
	WatchError     string   `json:"watchError,omitempty"`
	// Restored is when their resource versions went back, if that was within status.RestoreMemory.
	Restored time.Time `json:"restored,omitzero"`
}

// Outdated is a tenant whose report is missing or does not say what it should.
type Outdated struct {
	Tenant string `json:"tenant"`
	Shard  int    `json:"shard"`
	// State, Reason and Message are what the report should say.
	State   status.State `json:"state"`
	Reason  names.Reason `json:"reason,omitempty"`
	Message string       `json:"message,omitempty"`
	// Cause is empty if the write is only waiting for its turn.
	Cause string `json:"cause,omitempty"`
}

// Annotations returns those for the replica's membership Lease.
func (p *Publisher) Annotations() map[string]string {
	progress := p.progress(time.Now())
	progress.addWatches(reflector.Running().Health())
	encoded, _ := json.Marshal(progress) // the type has nothing that JSON cannot hold
	return map[string]string{ProgressAnnotation: string(encoded)}
}

func (p *Publisher) progress(now time.Time) (progress Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shards {
		if s.compared && s.owned.Context().Err() == nil {
			progress.addShard(s.owned.Index, s.outdated(now))
		}
	}
	return progress
}

func (p *Progress) addShard(index int, outdated []Outdated) {
	slices.SortFunc(outdated, func(a, b Outdated) int { return cmp.Compare(a.Tenant, b.Tenant) })
	if len(p.Outdated)+len(outdated) <= maxOutdated {
		p.Shards = append(p.Shards, index)
		p.Outdated = append(p.Outdated, outdated...)
		return
	}
	for _, report := range outdated {
		p.WriteError = cmp.Or(p.WriteError, report.Cause)
	}
}

func (p *Progress) addWatches(resources []reflector.Health) {
	for _, health := range resources {
		if health.Stale != nil {
			p.StaleResources = append(p.StaleResources, health.Resource)
			p.WatchError = cmp.Or(p.WatchError, text.Plain(health.Stale.Error(), maxCause))
		}
		if time.Since(health.Restored) < status.RestoreMemory && health.Restored.After(p.Restored) {
			p.Restored = health.Restored.UTC().Truncate(time.Second)
		}
	}
}
