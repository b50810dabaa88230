package queue

import (
	"sync"
	"time"
)

// Budget paces writes. The zero Budget owes nothing.
type Budget struct {
	mu sync.Mutex
	// paidUntil is when the writes made so far are paid off, and resume when more may be made.
	paidUntil, resume time.Time
}

// Charge books writes that were made. They may be burst ahead of perSecond; beyond that the next ones
// wait, which Charge reports.
func (b *Budget) Charge(writes, perSecond, burst int) (throttled bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, each := time.Now(), time.Second/time.Duration(perSecond)
	b.paidUntil = latest(b.paidUntil, now).Add(time.Duration(writes) * each)
	b.resume = b.paidUntil.Add(-time.Duration(burst) * each)
	return b.resume.After(now)
}

func (b *Budget) times() (paidUntil, resume time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.paidUntil, b.resume
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if b.IsZero() || !a.IsZero() && a.Before(b) {
		return a
	}
	return b
}
