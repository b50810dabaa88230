// Package watchdog decides when a watch can no longer be trusted, and how to go on when one ends.
//
// Bookmarks cannot tell a silent watch from a quiet one: a server sends none for a resource outside
// its watch cache, such as Events. But every server ends a watch at its timeoutSeconds. So each watch
// asks for a short life, and one that outlives it is silent. That costs a request every two minutes.
package watchdog

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

const (
	// A watch lives for shortestLife and a random part of spread, so that renewals do not come at once.
	shortestLife, spread = 100 * time.Second, 50 * time.Second
	// trialLife is for the watch that replaces a silent one, so that it soon shows whether that helped.
	trialLife = 15 * time.Second
	// leeway is how late a server may end a watch, and drift how early that may seem by our clock.
	leeway, drift = 10 * time.Second, time.Second
	// shortestCycle paces a server that ends each watch at once.
	shortestCycle = time.Second
)

// Step is what to do before the next watch.
type Step int

const (
	// Resume watches on from the last version.
	Resume Step = iota
	// CheckVersion resumes only if the server's version has not gone back. A restored server accepts
	// a watch from a version that it has yet to reach, and says nothing until then.
	CheckVersion
	// Relist reads the resource again.
	Relist
	// ReplaceSilent is Relist, after a watch that was silent.
	ReplaceSilent
)

// Watchdog follows the successive watches of one resource. Only Silent may be called concurrently.
type Watchdog struct {
	// heard is the last sign of life: a list, an event, or a watch that ended on time.
	heard       time.Time
	opened, due time.Time
	silent      atomic.Bool
}

// Listed records a complete list.
func (w *Watchdog) Listed() { w.heard = time.Now() }

// Open records that a watch is being requested, and returns its timeoutSeconds.
func (w *Watchdog) Open() int64 {
	life := (shortestLife + rand.N(spread)).Truncate(time.Second)
	if w.Silent() {
		life = trialLife
	}
	w.opened = time.Now()
	w.due = w.opened.Add(life)
	return int64(life / time.Second)
}

// Patience returns how much longer to wait for the server to end the open watch.
func (w *Watchdog) Patience() time.Duration { return time.Until(w.due) + leeway }

// Heard records an event or a bookmark.
func (w *Watchdog) Heard() {
	w.heard = time.Now()
	w.silent.Store(false)
}

// Ended records that the watch has ended with no error, or has run out of Patience.
func (w *Watchdog) Ended() Step {
	late, quiet := time.Since(w.due), time.Since(w.heard)
	switch {
	case late >= leeway && quiet >= leeway:
		w.silent.Store(true)
		return ReplaceSilent
	case late >= -drift:
		w.Heard()
		return Resume
	case quiet >= shortestLife:
		return Relist // watches that are all cut short prove nothing
	default:
		return CheckVersion
	}
}

// Pause returns how long to wait before the next request.
func (w *Watchdog) Pause() time.Duration { return shortestCycle - time.Since(w.opened) }

// Silent reports whether a watch was silent, and none has shown a sign of life since.
func (w *Watchdog) Silent() bool { return w.silent.Load() }

// WentBack reports whether a server's current resource version is older than one that it gave before.
func WentBack(before, current string) bool {
	order, err := resourceversion.CompareResourceVersion(current, before)
	return err == nil && order < 0
}
