package provider

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

const (
	// connectsPerSecond paces the first connection to each tenant. With a limit on the number of attempts
	// under way instead, tenants that hang or are far away would delay the others.
	connectsPerSecond = 200
	// busyCost is how many turns a connection takes while the program has more urgent work.
	busyCost = 10
	// yieldFor is how long a caller yields to that work. Until a tenant is connected, its changes are missed.
	yieldFor = 3 * time.Second
)

// connectPacer spaces out first connections. Callers get their turns in order.
type connectPacer struct {
	// front holds the one caller that waits for the limiter, so that its cost is decided as late as possible.
	front   chan struct{}
	limiter *rate.Limiter
	busy    func() bool
}

func newConnectPacer(busy func() bool) *connectPacer {
	return &connectPacer{
		front: make(chan struct{}, 1), limiter: rate.NewLimiter(connectsPerSecond, 2*busyCost), busy: busy,
	}
}

// wait returns when the caller's turn has come, or ctx has ended.
func (p *connectPacer) wait(ctx context.Context) {
	began := time.Now()
	select {
	case p.front <- struct{}{}:
		defer func() { <-p.front }()
	case <-ctx.Done():
		return
	}
	cost := 1
	if time.Since(began) < yieldFor && p.busy() {
		cost = busyCost
	}
	_ = p.limiter.WaitN(ctx, cost) // it fails only if ctx has ended
}
