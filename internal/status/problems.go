package status

import (
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/internal/names"
)

// RestoreMemory is how long the status mentions a server that was restored from a backup.
const RestoreMemory = 15 * time.Minute

type problem struct {
	state  State
	reason names.Reason
}

// faults are the problems that an operator must mend. Their series exist even at 0.
var faults = []problem{
	{Unreachable, names.Unauthorized},
	{Standby, names.KCCMReturned},
	{Engaged, names.Contested},
	{Engaged, names.WatchSilent},
	// These tenants are served with an earlier kubeconfig.
	{Engaged, names.KubeconfigRefused},
	{Engaged, names.KubeconfigMissing},
	{Engaged, names.ConnectionFailed},
}

// IsFault reports whether an operator must mend a tenant that has this state and reason.
func IsFault(state State, reason names.Reason) bool {
	return slices.Contains(faults, problem{state, reason})
}
