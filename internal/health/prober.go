package health

import (
	"sync"
	"time"

	"github.com/kvfleet/kvfleet/internal/model"
)

const (
	// interval is the time between attempts while no connection is kept open, and between Proxied requests.
	interval = time.Second
	// startupInterval is the time between the requests of a Startup probe, for its first startupPeriod.
	startupInterval, startupPeriod = 200 * time.Millisecond, 15 * time.Second
	// closedInterval is the time between the attempts of an Open probe after its first startupPeriod. A port that has
	// stayed closed so long waits for an operator.
	closedInterval = 10 * time.Second
	// attemptTimeout bounds a dial, and separately a request.
	attemptTimeout = 500 * time.Millisecond
	// silentAfter is the number of failed attempts in a row that make a guest silent: one interval and then two
	// seconds of attempts. Attempts are counted, and not time, so that a stalled kvfleet blames no guest.
	silentAfter = 4
	// longestRetry is the time between attempts at a guest that has never answered, and is probably out of reach.
	longestRetry = 30 * time.Second
)

// stopFunc cancels a call that was scheduled. It returns false if the call has begun, or was cancelled before.
type stopFunc func() bool

// prober runs one probe. It has a goroutine only during an attempt: each attempt ends by arranging for the next.
type prober struct {
	model.Probe
	report func(answer model.Answer, asked bool)
	// ended is called once, when the prober has closed its connection for good.
	ended func()
	// result and twins, the number of twins that have the probe, are guarded by the Checker's lock.
	result model.ProbeResult
	twins  int

	// These belong to the attempt that is under way.
	guest              connection
	started, attempted time.Time
	everAnswered       bool
	failures           int

	mu sync.Mutex
	// asked says that a fresh answer is wanted, and stopped that no more are.
	asked, stopped bool
	// cancelWait keeps the next attempt from starting. It is nil before the first wait.
	cancelWait stopFunc
	// retrying says that the wait follows a failure. Asking for an answer does not shorten such a wait.
	retrying bool
}

func (p *prober) start() {
	p.guest, p.started = connection{target: p.Target, proxied: p.Kind == model.Proxied}, time.Now()
	go p.attempt()
}

func (p *prober) attempt() {
	p.mu.Lock()
	asked, stopped := p.asked, p.stopped
	p.asked = false
	p.mu.Unlock()
	if stopped {
		p.end()
		return
	}

	p.attempted = time.Now()
	answer := p.guest.ask()
	switch answer {
	case model.Pending:
	case model.NoAnswer:
		p.failures++
		if !p.everAnswered || p.failures >= silentAfter {
			p.report(answer, false)
		} else if asked {
			p.askNow()
		}
	default:
		p.everAnswered, p.failures = true, 0
		p.report(answer, asked)
	}

	switch {
	case p.Kind == model.Open && answer > model.Refused:
		p.end()
	case p.Kind == model.KeepAlive && p.guest.isOpen():
		p.wait(func() stopFunc { return whenReadable(p.guest.conn, p.idleConnectionChanged) })
	default:
		p.sleep()
	}
}

// idleConnectionChanged is called when the idle connection has failed, been closed, or received data.
func (p *prober) idleConnectionChanged() {
	if timedOut := p.guest.readIdle(); timedOut {
		// One new dial tells a silent guest from a connection that a host has forgotten.
		p.failures = silentAfter - 1
		p.attempt()
		return
	}
	p.sleep()
}

func (p *prober) end() {
	p.guest.close()
	p.ended()
}

// sleep starts the next attempt when it is due.
func (p *prober) sleep() {
	due := p.attempted.Add(p.delay())
	p.wait(func() stopFunc { return time.AfterFunc(time.Until(due), p.attempt).Stop })
}

// delay returns the time from the start of one attempt to the start of the next.
func (p *prober) delay() time.Duration {
	age := time.Since(p.started)
	switch {
	case p.Kind == model.Startup && age < startupPeriod:
		return startupInterval
	case p.failures == 0 && p.Kind == model.Open && age > startupPeriod:
		return closedInterval
	case p.failures == 0:
		return interval
	case !p.everAnswered && p.Kind != model.Startup:
		return min(interval*time.Duration(p.failures), longestRetry)
	case p.failures < silentAfter:
		return attemptTimeout
	default:
		return interval
	}
}

// wait calls schedule, which sets a timer or watches the connection. It must be the last step of an attempt.
func (p *prober) wait(schedule func() stopFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retrying = p.failures > 0
	p.cancelWait = schedule()
	p.endWaitIfAsked()
}

// endWaitIfAsked starts the next attempt at once, if the prober was stopped or asked for an answer.
// It needs the lock.
func (p *prober) endWaitIfAsked() {
	wanted := p.stopped || p.asked && !p.retrying
	if wanted && p.cancelWait != nil && p.cancelWait() {
		go p.attempt()
	}
}

func (p *prober) askNow() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked = true
	p.endWaitIfAsked()
}

// stop has the prober end after the attempt that is under way, or at once if there is none.
func (p *prober) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	p.endWaitIfAsked()
}

// afterInterval stands in for whenReadable where a connection cannot be waited for.
func afterInterval(f func()) stopFunc { return time.AfterFunc(interval, f).Stop }
