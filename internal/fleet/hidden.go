package fleet

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kvfleet/kvfleet/internal/cache/watchdog"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/status"
)

// history notices, from one connection to the next, that a tenant was restored from a backup.
type history struct {
	// lost is the version at which the last connection ended, until the next one is compared with it.
	lost     atomic.Pointer[string]
	restored atomic.Pointer[time.Time]
}

func (h *history) follow(conn *remote.Connection) {
	if lost := h.lost.Swap(nil); lost != nil && watchdog.WentBack(*lost, conn.Version()) {
		h.restored.Store(new(time.Now()))
		metrics.Restores.WithLabelValues(string(kube.Tenant)).Inc()
	}
	context.AfterFunc(conn.Context(), func() { h.lost.Store(new(conn.Version())) })
}

// noteHiddenFaults gives a row with no reason yet the faults that end no connection for good.
func (t *Tenant) noteHiddenFaults(row *status.Tenant) {
	conn, restored := t.Conn(), t.history.restored.Load()
	switch {
	case conn == nil || row.Reason != "":
	case len(conn.Silent()) > 0:
		row.Reason = names.WatchSilent
		row.Message = "the watch of its " + strings.Join(conn.Silent(), " and ") + " went silent; they are listed every half minute until a watch works"
	case restored != nil && time.Since(*restored) < status.RestoreMemory:
		row.Reason, row.Message = names.ServerRestored, remote.ErrRestored.Error()+", and it was read again"
	}
}
