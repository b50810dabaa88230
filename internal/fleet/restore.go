package fleet

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/kvfleet/kvfleet/internal/cache/watchdog"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/status"
)

// restoreDetector notices that a tenant was restored from a backup: a new connection then starts at a lower
// resource version than the last one ended at.
type restoreDetector struct {
	// lastVersion is the version at which the last connection ended, until the next one is compared with it.
	lastVersion atomic.Pointer[string]
	restoredAt  atomic.Pointer[time.Time]
}

func (d *restoreDetector) follow(conn *remote.Connection) {
	if last := d.lastVersion.Swap(nil); last != nil && watchdog.WentBack(*last, conn.Version()) {
		d.restoredAt.Store(new(time.Now()))
		metrics.Restores.WithLabelValues(string(kube.Tenant)).Inc()
	}
	context.AfterFunc(conn.Context(), func() { d.lastVersion.Store(new(conn.Version())) })
}

func (d *restoreDetector) restoredRecently() bool {
	at := d.restoredAt.Load()
	return at != nil && time.Since(*at) < status.RestoreMemory
}
