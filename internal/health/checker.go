// Package health asks a tenant's guests whether they answer, as a cloud's load balancer does. To the pure core it is
// one more cache: the plan of a twin's slices names the probes that it depends on, and reads their results.
package health

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/internal/model"
)

// probeBytes is how much of limits.cacheBytes allows one more probe of a Service's port. During an attempt, a probe
// takes about half of that for its goroutine.
const probeBytes = 16 << 10

// Checker runs the probes of one tenant's twins. Twins that name the same probe share it.
type Checker struct {
	ctx        context.Context
	cacheBytes func() int64
	changed    func(twin string)

	mu      sync.RWMutex
	probers map[model.Probe]*prober
	byTwin  map[string][]*prober
	// servicePortProbes counts the running probes that do not watch liveness, and waiting has those that the limit
	// keeps from running. They need a limit because a tenant can keep each VM of each twin warming up.
	servicePortProbes int64
	waiting           sets.Set[*prober]
}

// NewChecker returns a Checker whose probes end with ctx. cacheBytes returns the tenant's limits.cacheBytes. changed
// is called with the name of each twin for which a result has changed. Neither may block.
func NewChecker(ctx context.Context, cacheBytes func() int64, changed func(twin string)) *Checker {
	c := &Checker{
		ctx: ctx, cacheBytes: cacheBytes, changed: changed,
		probers: map[model.Probe]*prober{}, byTwin: map[string][]*prober{},
	}
	context.AfterFunc(ctx, c.Clear)
	return c
}

// Result implements desired.Guests.
func (c *Checker) Result(probe model.Probe) model.ProbeResult {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if p := c.probers[probe]; p != nil {
		return p.result
	}
	return model.ProbeResult{}
}

// Set replaces the probes of a twin. A probe runs for as long as any twin has it.
func (c *Checker) Set(twin string, probes []model.Probe) {
	// A probe that already runs for another twin may have a result that is newer than the caller's plan.
	if joinedRunningProbe := c.replace(twin, probes); joinedRunningProbe {
		c.changed(twin)
	}
}

func (c *Checker) replace(twin string, probes []model.Probe) (joinedRunningProbe bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil { // Clear may have run already, and a new probe would never end
		return false
	}
	earlier := c.byTwin[twin]
	if slices.EqualFunc(earlier, probes, func(p *prober, probe model.Probe) bool { return p.Probe == probe }) {
		return false
	}
	wanted, alreadyHad := make([]*prober, len(probes)), sets.New(earlier...)
	hasSilent := false
	for i, probe := range probes {
		p := c.probers[probe]
		if p == nil {
			p = c.start(probe)
		} else if probe.Kind.WatchesLiveness() && p.result.Silent() {
			hasSilent = true
		}
		if p.result.Answer != model.Pending && !alreadyHad.Has(p) {
			joinedRunningProbe = true
		}
		p.twins++
		wanted[i] = p
	}
	for _, p := range earlier {
		p.twins--
		if p.twins == 0 {
			p.stop()
			delete(c.probers, p.Probe)
			delete(c.waiting, p)
		}
	}
	c.byTwin[twin] = wanted
	if len(wanted) == 0 {
		delete(c.byTwin, twin)
	}
	if hasSilent { // the twin may have gained an endpoint that can witness the silence
		askNow(wanted)
	}
	return joinedRunningProbe
}

// Clear ends the probes of all twins.
func (c *Checker) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.probers {
		p.stop()
	}
	clear(c.probers)
	clear(c.byTwin)
	clear(c.waiting)
}

// Checked returns the probes of the guests that have answered at least once.
func (c *Checker) Checked() (checked []model.Probe) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for probe, p := range c.probers {
		if probe.Kind.WatchesLiveness() && p.result.Usual != model.Pending {
			checked = append(checked, probe)
		}
	}
	return checked
}

// start runs a probe, or has it wait if the tenant is at its limit. It then has the result of a guest that is out
// of reach, so its VM becomes ready when its warm-up has passed.
func (c *Checker) start(probe model.Probe) *prober {
	p := &prober{Probe: probe, ended: c.passOnTurn}
	p.report = func(answer model.Answer, asked bool) { c.record(p, answer, asked) }
	c.probers[probe] = p
	switch {
	case probe.Kind.WatchesLiveness():
		p.ended = func() {}
		p.start()
	case c.servicePortProbes < c.cacheBytes()/probeBytes:
		c.servicePortProbes++
		p.start()
	default:
		if c.waiting == nil {
			c.waiting = sets.New[*prober]()
			logr.FromContextOrDiscard(c.ctx).Info("Some health checks must wait, because of limits.cacheBytes")
		}
		p.result.Answer = model.NoAnswer
		c.waiting.Insert(p)
	}
	return p
}

// passOnTurn starts a waiting probe in place of one that has ended.
func (c *Checker) passOnTurn() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if next, found := c.waiting.PopAny(); found {
		next.start()
	} else {
		c.servicePortProbes--
	}
}

// record stores an answer. asked says that askNow wanted it, so the twins are told even if it is the same.
func (c *Checker) record(p *prober, answer model.Answer, asked bool) {
	c.mu.Lock()
	before := p.result
	p.result = advance(before, answer, time.Now())
	var twins []string
	if answer != before.Answer || asked {
		fellSilent := p.result.Silent() && !before.Silent() && p.Kind.WatchesLiveness()
		for twin, probers := range c.byTwin {
			if !slices.Contains(probers, p) {
				continue
			}
			twins = append(twins, twin)
			if fellSilent {
				askNow(probers)
			}
		}
	}
	c.mu.Unlock()
	for _, twin := range twins {
		c.changed(twin)
	}
}

// askNow has the guests that answer send a fresh answer. An idle connection does not show that a guest has answered
// since another fell silent: its own timer may be about to run out.
func askNow(probers []*prober) {
	for _, p := range probers {
		if p.Kind.WatchesLiveness() && p.result.Answers() {
			p.askNow()
		}
	}
}

// advance returns the result after one more answer.
func advance(result model.ProbeResult, answer model.Answer, now time.Time) model.ProbeResult {
	// A guest on an idle connection gives no further answer, so this is also checked when it falls silent.
	if result.Answers() && now.Sub(result.Since) >= model.AnswerSettlesAfter {
		result.Usual = result.Answer
	}
	if answer != result.Answer {
		result.Answer, result.Since = answer, now
	}
	if result.Answers() {
		result.LastAnswered = now
		result.Usual = max(result.Usual, answer)
	}
	return result
}
