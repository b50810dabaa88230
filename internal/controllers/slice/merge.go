package slice

import (
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/internal/cache/syncmap"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/fleet"
)

// mergeWindow is how long a VM that has migrated stays held, in case another VM of its twin arrives too. In a
// drain, both then cost one write, and the API server is left to the slices that are losing traffic.
const mergeWindow = time.Second

// merges has, by twin, when its changes began to wait. The entry stays after the window, so a retry does not wait.
type merges struct {
	began syncmap.Map[string, time.Time]
}

// waitForNextMigration returns how much longer the twin's changes wait, or zero if they are to be made now.
func waitForNextMigration(w *controller.Work, twin string, view desired.View, changes []diff.Change) time.Duration {
	waiting := &fleet.StateOf[merges](w.Tenant).began
	isUrgent := func(change diff.Change) bool { return !change.PrecedesAnotherMigration(view.Written) }
	if len(changes) == 0 || slices.ContainsFunc(changes, isUrgent) {
		waiting.Delete(twin)
		return 0
	}
	began, found := waiting.Get(twin)
	if !found {
		began = time.Now()
		waiting.Set(twin, began)
	}
	return max(0, mergeWindow-time.Since(began))
}
