package queue

import (
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// Budget limits a rate of writes. Writes are charged after they were made, so a reconcile is never stopped
// halfway: the next one waits instead. The zero Budget is full, and so is a nil one.
type Budget struct {
	limiter atomic.Pointer[rate.Limiter]
}

// Charge counts writes against a rate and a burst. It reports whether the next ones have to wait.
func (b *Budget) Charge(writes, perSecond, burst int) (throttled bool) {
	if writes == 0 {
		return false
	}
	burst = max(burst, 1) // a Limiter without a burst reserves nothing
	if b.limiter.Load() == nil {
		b.limiter.CompareAndSwap(nil, rate.NewLimiter(rate.Limit(perSecond), burst))
	}
	limiter := b.limiter.Load()
	limiter.SetLimit(rate.Limit(perSecond)) // the policy may have changed
	limiter.SetBurst(burst)
	for range writes {
		limiter.Reserve() // one by one, since ReserveN refuses more than the burst
	}
	return b.Delay() > 0
}

// Delay returns how long it takes until more writes may be made.
func (b *Budget) Delay() time.Duration {
	if b == nil || b.limiter.Load() == nil {
		return 0
	}
	return timeUntil(b.limiter.Load(), 0)
}

// timeToRefill returns how long it takes until the whole burst may be used again.
func (b *Budget) timeToRefill() time.Duration {
	limiter := b.limiter.Load()
	if limiter == nil {
		return 0
	}
	return timeUntil(limiter, limiter.Burst())
}

func timeUntil(limiter *rate.Limiter, tokens int) time.Duration {
	missing := max(0, float64(tokens)-limiter.Tokens())
	return time.Duration(math.Round(missing / float64(limiter.Limit()) * float64(time.Second)))
}
