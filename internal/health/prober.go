package health

import (
	"context"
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

// prober runs one probe.
type prober struct {
	model.Probe
	stop   context.CancelFunc
	report func(answer model.Answer, asked bool)
	// result and twins, the number of twins that have the probe, are guarded by the Checker's lock.
	result model.ProbeResult
	twins  int

	mu sync.Mutex
	// asked says that a fresh answer is wanted, and endWait ends the wait that is under way.
	asked   bool
	endWait context.CancelFunc
}

func (p *prober) run(ctx context.Context) {
	guest := &connection{target: p.Target, proxied: p.Kind == model.Proxied}
	defer guest.close()
	started, everAnswered, failures := time.Now(), false, 0
	for {
		attempted, asked := time.Now(), p.takeAsked()
		answer := guest.ask(ctx)
		if ctx.Err() != nil {
			return
		}
		switch answer {
		case model.Pending:
		case model.NoAnswer:
			failures++
			if !everAnswered || failures >= silentAfter {
				p.report(answer, false)
			} else if asked {
				p.askNow()
			}
		default:
			everAnswered, failures = true, 0
			p.report(answer, asked)
		}

		if p.Kind == model.Open && answer > model.Refused {
			return
		}
		if p.Kind == model.KeepAlive && guest.isOpen() {
			waiting, done := p.beginWait(ctx)
			timedOut := guest.idle(waiting)
			done()
			if timedOut {
				// One new dial tells a silent guest from a connection that a host has forgotten.
				failures = silentAfter - 1
				continue
			}
		}
		p.sleep(ctx, time.Until(attempted.Add(p.delay(started, everAnswered, failures))), failures == 0)
	}
}

// delay returns the time from the start of one attempt to the start of the next.
func (p *prober) delay(started time.Time, everAnswered bool, failures int) time.Duration {
	switch {
	case p.Kind == model.Startup && time.Since(started) < startupPeriod:
		return startupInterval
	case failures == 0 && p.Kind == model.Open && time.Since(started) > startupPeriod:
		return closedInterval
	case failures == 0:
		return interval
	case !everAnswered && p.Kind != model.Startup:
		return min(interval*time.Duration(failures), longestRetry)
	case failures < silentAfter:
		return attemptTimeout
	default:
		return interval
	}
}

// sleep waits for the delay. If interruptible, it ends when a fresh answer is asked for.
func (p *prober) sleep(ctx context.Context, delay time.Duration, interruptible bool) {
	if interruptible {
		waiting, done := p.beginWait(ctx)
		defer done()
		ctx = waiting
	}
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}

// beginWait returns a context that also ends when a fresh answer is asked for.
func (p *prober) beginWait(ctx context.Context) (context.Context, context.CancelFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ctx, p.endWait = context.WithCancel(ctx)
	if p.asked {
		p.endWait()
	}
	return ctx, p.endWait
}

func (p *prober) askNow() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked = true
	if p.endWait != nil {
		p.endWait()
	}
}

func (p *prober) takeAsked() (asked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	asked, p.asked = p.asked, false
	return asked
}
