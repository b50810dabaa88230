// Package watchdog decides when a watch can no longer be trusted, and how to go on when one ends.
//
// A watch is silent if the server has stopped sending its events without closing it. Bookmarks cannot
// tell that from a resource that does not change, because a server sends none for a resource outside
// its watch cache, such as Events. But every server ends a watch at its timeoutSeconds. So each watch
// asks for a short timeout, and one that stays open beyond it is silent. That costs one request about
// every two minutes.
package watchdog

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

const (
	// A watch asks for minTimeout plus a random part of timeoutJitter, so that the watches of a fleet
	// do not all end at once.
	minTimeout, timeoutJitter = 100 * time.Second, 50 * time.Second
	// probeTimeout is for the watch that replaces a silent one, so that it soon shows whether that helped.
	probeTimeout = 15 * time.Second
	// A watch has ended on time if it ends at most maxEarly before its timeout, or maxLate after it.
	maxEarly, maxLate = time.Second, 10 * time.Second
	// minWatchInterval paces the requests to a server that ends each watch at once.
	minWatchInterval = time.Second
	// minIntervalAfterChanges replaces it after a watch that delivered changes. A server ends a watch that falls
	// behind in a burst, such as a drain, and the rest of the burst is then waiting.
	minIntervalAfterChanges = 100 * time.Millisecond
)

// Step is what to do before the next watch.
type Step int

const (
	// Resume watches from the last version.
	Resume Step = iota
	// CheckVersion resumes, and checks that the server's version has not gone back. A restored server accepts
	// a watch from a version that it has yet to reach, and sends nothing until it gets there.
	CheckVersion
	// Relist lists the resource again.
	Relist
	// ReplaceSilent is Relist, after a watch that was silent.
	ReplaceSilent
)

// Watchdog follows the successive watches of one resource. Only Silent may be called concurrently.
type Watchdog struct {
	// lastProgress is the time of the last list, event, or watch that ended on time.
	lastProgress time.Time
	// opened is when the last watch was requested, and deadline is when the server should end it.
	opened, deadline time.Time
	// delivered says that the last watch has delivered a change.
	delivered bool
	silent    atomic.Bool
}

// Listed records a complete list.
func (w *Watchdog) Listed() { w.lastProgress = time.Now() }

// Open records that a watch is being requested, and returns the timeoutSeconds to ask for.
func (w *Watchdog) Open() int64 {
	timeout := (minTimeout + rand.N(timeoutJitter)).Truncate(time.Second)
	if w.Silent() {
		timeout = probeTimeout
	}
	w.opened, w.delivered = time.Now(), false
	w.deadline = w.opened.Add(timeout)
	return int64(timeout / time.Second)
}

// Timeout returns how much longer to wait for the server to end the open watch.
func (w *Watchdog) Timeout() time.Duration { return time.Until(w.deadline) + maxLate }

// BookmarkReceived records a bookmark.
func (w *Watchdog) BookmarkReceived() { w.recordWorkingWatch() }

// ChangeReceived records any other event.
func (w *Watchdog) ChangeReceived() {
	w.recordWorkingWatch()
	w.delivered = true
}

func (w *Watchdog) recordWorkingWatch() {
	w.lastProgress = time.Now()
	w.silent.Store(false)
}

// Ended records that the watch has ended with no error, or that Timeout has passed.
func (w *Watchdog) Ended() Step {
	late, idle := time.Since(w.deadline), time.Since(w.lastProgress)
	switch {
	case late >= maxLate && idle >= maxLate:
		w.silent.Store(true)
		return ReplaceSilent
	case late >= -maxEarly:
		w.recordWorkingWatch()
		return Resume
	case idle >= minTimeout:
		return Relist // watches that all end early and empty could be silent ones
	default:
		return CheckVersion
	}
}

// Backoff returns how long to wait before the next request.
func (w *Watchdog) Backoff() time.Duration {
	if w.delivered {
		return minIntervalAfterChanges - time.Since(w.opened)
	}
	return minWatchInterval - time.Since(w.opened)
}

// Silent reports whether a watch has gone silent, and no later one has been seen to work.
func (w *Watchdog) Silent() bool { return w.silent.Load() }

// WentBack reports whether a server's current resource version is older than one that it sent before.
func WentBack(before, current string) bool {
	order, err := resourceversion.CompareResourceVersion(current, before)
	return err == nil && order < 0
}
