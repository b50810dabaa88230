//go:build cluster

package cluster

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// move is what one migration cost.
type move struct {
	to place
	// pause is the outage of requests sent straight to the launchers.
	pause          time.Duration
	twin, selector cost
}

// cost is what the clients of one Service saw of a migration.
type cost struct {
	outage time.Duration
	// lag runs from the guest's first answer after its pause until a slice has the target as ready.
	lag          time.Duration
	sent, failed int
	// avoidable has the time from that answer to the start of each failed request, unless a running guest was
	// failing direct requests just then.
	avoidable []time.Duration
}

func (m move) String() string {
	return fmt.Sprintf("to %s; guest paused %.2f s; twin %s; selector %s", m.to, m.pause.Seconds(), m.twin, m.selector)
}

func (c cost) String() string {
	return fmt.Sprintf("out %.2f s, slice %+.2f s, %d failed", c.outage.Seconds(), c.lag.Seconds(), c.failed)
}

func twinOutage(m move) time.Duration     { return m.twin.outage }
func selectorOutage(m move) time.Duration { return m.selector.outage }

func sorted(moves []move, figure func(move) time.Duration) (values []time.Duration) {
	for _, m := range moves {
		values = append(values, figure(m))
	}
	slices.Sort(values)
	return values
}

func median(moves []move, figure func(move) time.Duration) time.Duration {
	values := sorted(moves, figure)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func logFigures(t *testing.T, moves []move) {
	spread := func(figure func(move) time.Duration) string {
		values := sorted(moves, figure)
		return fmt.Sprintf("%.2f s (%.2f to %.2f)",
			median(moves, figure).Seconds(), values[0].Seconds(), values[len(values)-1].Seconds())
	}
	var twin, selector cost
	for _, m := range moves {
		twin.sent, twin.failed = twin.sent+m.twin.sent, twin.failed+m.twin.failed
		selector.sent, selector.failed = selector.sent+m.selector.sent, selector.failed+m.selector.failed
	}
	t.Logf("figure: over %d migrations the guest paused for %s",
		len(moves), spread(func(m move) time.Duration { return m.pause }))
	t.Logf("figure: outage: twin %s, selector %s", spread(twinOutage), spread(selectorOutage))
	t.Logf("figure: slice written after the guest resumed: twin %s, selector %s",
		spread(func(m move) time.Duration { return m.twin.lag }),
		spread(func(m move) time.Duration { return m.selector.lag }))
	t.Logf("figure: failed connections: twin %d of %d, selector %d of %d",
		twin.failed, twin.sent, selector.failed, selector.sent)
}
