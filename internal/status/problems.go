package status

import (
	"cmp"
	"encoding/json"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

type problem struct {
	state  State
	reason names.Reason
}

// faults are the problems that an operator must mend. Their series are there even at 0.
var faults = []problem{
	{Unreachable, names.Unauthorized}, {Standby, names.KCCMReturned}, {Engaged, names.Contested}, {Engaged, names.WatchSilent},
	// These tenants are served with an earlier kubeconfig.
	{Engaged, names.KubeconfigRefused}, {Engaged, names.KubeconfigMissing}, {Engaged, names.ConnectionFailed},
}

// RestoreMemory is how long the status tells of a server that was restored from a backup.
const RestoreMemory = 15 * time.Minute

// watchesAnnotation holds Watches on a report Lease, as JSON. It is absent while all is well.
const watchesAnnotation = names.Prefix + "watches"

// Watches is what a replica reports of its watches of the infra and management clusters.
type Watches struct {
	// Stale lists the resources that it cannot watch, and Cause is the first one's error.
	Stale string `json:"stale,omitempty"`
	Cause string `json:"cause,omitempty"`
	// Restored is when resource versions went back, if that was within RestoreMemory.
	Restored time.Time `json:"restored,omitzero"`
}

func watchesOf(resources []reflector.Health) (w Watches) {
	var stale []string
	for _, health := range resources {
		if health.Stale != nil {
			stale, w.Cause = append(stale, health.Resource), cmp.Or(w.Cause, text.Plain(health.Stale.Error(), 300))
		}
		if time.Since(health.Restored) < RestoreMemory && health.Restored.After(w.Restored) {
			w.Restored = health.Restored.UTC().Truncate(time.Second)
		}
	}
	w.Stale = text.List(stale, len(stale))
	return w
}

func (w Watches) annotate(annotations map[string]string) map[string]string {
	if encoded, err := json.Marshal(w); err == nil && w != (Watches{}) {
		annotations[watchesAnnotation] = string(encoded)
	}
	return annotations
}

// readWatches completes a shard from its owner's current report.
func (s *Shard) readWatches(report *coordinationv1.Lease) {
	var w Watches
	if encoded, found := report.Annotations[watchesAnnotation]; found && json.Unmarshal([]byte(encoded), &w) != nil {
		s.Problem = unreadable
	} else if s.Restored = w.Restored; w.Stale != "" {
		s.Problem = "an owner that cannot watch " + w.Stale + " (" + w.Cause + ")"
	}
}
