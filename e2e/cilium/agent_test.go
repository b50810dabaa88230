//go:build cilium

package cilium

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"
)

// change is a line from tools/cilium: the backends that a node has for a frontend, from Time on.
type change struct {
	Time     time.Time `json:"time"`
	Frontend string    `json:"frontend"`
	Backends []string  `json:"backends"`
}

// agent holds every change that one of Cilium's agents has made to its maps.
type agent struct {
	host, batches string

	mu sync.Mutex
	// changes are by frontend, the oldest first.
	changes map[string][]change
	// err says why no more changes arrive.
	err error
}

func (a *agent) String() string { return fmt.Sprintf("%s with batches of %s", a.host, a.batches) }

func (a *agent) read(lines io.ReadCloser) {
	defer lines.Close()
	decoder := json.NewDecoder(lines)
	for {
		var next change
		err := decoder.Decode(&next)
		a.mu.Lock()
		if err == nil {
			a.changes[next.Frontend] = append(a.changes[next.Frontend], next)
		} else {
			a.err = fmt.Errorf("reading the changes of %v: %w", a, err)
		}
		a.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (a *agent) history(frontend string) ([]change, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.changes[frontend]), a.err
}

func (a *agent) backends(frontend string) ([]string, error) {
	history, err := a.history(frontend)
	if len(history) == 0 {
		return nil, err
	}
	return history[len(history)-1].Backends, err
}

// longestGap returns the longest time without backends in a history, between since and now.
func longestGap(history []change, since, now time.Time) (longest time.Duration) {
	darkSince, dark := since, true
	for _, next := range history {
		switch {
		case dark && len(next.Backends) > 0:
			longest = max(longest, next.Time.Sub(darkSince))
		case !dark && next.Time.After(since):
			darkSince = next.Time
		}
		dark = len(next.Backends) == 0
	}
	if dark {
		return max(longest, now.Sub(darkSince))
	}
	return longest
}
