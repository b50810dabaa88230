package provider

import (
	"context"

	"golang.org/x/time/rate"
)

const (
	// connectsPerSecond paces the first connection to each tenant. With a limit on the number of attempts
	// under way instead, tenants that hang or are far away would delay the others.
	connectsPerSecond = 200
	// busyCost is how many turns a connection takes while the program has more urgent work.
	busyCost = 10
)

// connectPacer spaces out first connections. Callers get their turns in order.
type connectPacer struct {
	// first holds the one caller that waits for the limiter, so that its cost is decided as late as possible.
	first   chan struct{}
	limiter *rate.Limiter
	busy    func() bool
}

func newConnectPacer(busy func() bool) *connectPacer {
	return &connectPacer{
		first: make(chan struct{}, 1), limiter: rate.NewLimiter(connectsPerSecond, 2*busyCost), busy: busy,
	}
}

// wait returns when the caller's turn has come, or ctx has ended.
func (p *connectPacer) wait(ctx context.Context) {
	select {
	case p.first <- struct{}{}:
		defer func() { <-p.first }()
	case <-ctx.Done():
		return
	}
	cost := 1
	if p.busy() {
		cost = busyCost
	}
	_ = p.limiter.WaitN(ctx, cost) // it fails only if ctx has ended
}
