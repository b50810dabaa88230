package fleet

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
	"github.com/kvfleet/kvfleet/pkg/provider"
)

// kccmState says whether a tenant may have a cloud-provider-kubevirt of its own. Greater is safer.
type kccmState = int32

const (
	// kccmMayRun is also the state of a tenant that has not been connected to yet.
	kccmMayRun kccmState = iota
	// kccmUnknown is the state of a tenant that cannot be reached.
	kccmUnknown
	kccmAbsent
)

// standby says why the tenant must not be served yet, if it must not. If it waits for the Lease of its
// cloud-provider-kubevirt to expire, expiry is that time.
//
// That controller rewrites the slices of its whole namespace, so the tenants of a namespace are taken over
// together. Only the start of a takeover waits for the neighbours: otherwise a tenant could stop them by
// making up a Lease.
func (t *Tenant) standby(spec *tenantspec.Spec, link provider.Status) (why desired.Cause, expiry time.Time) {
	var lease *remote.Lease
	conn, connected := link.Connection.(*remote.Connection)
	if connected {
		lease = conn.KCCMLease()
	}
	adopted := lease != nil && slices.ContainsFunc(t.fleet.Infra.Twins(t.InfraID), hasMark(t.fleet.Instance))
	why = tenantspec.Standby(spec, lease, adopted)
	if why.Reason == names.KCCMRunning || why.Reason == names.KCCMReturned {
		expiry = lease.Expiry
	}

	state := kccmMayRun
	failed := link.ConnectError != nil || link.KubeconfigError != nil
	switch {
	case spec.Takeover == names.HandBack:
	case connected && !why.Exists():
		state = kccmAbsent
	case !connected && failed:
		state = kccmUnknown
	}
	if t.kccm.Swap(state) != state {
		t.fleet.wakeNeighbours(t)
	}

	startsTakeover := state == kccmAbsent && lease != nil && t.Conn() == nil && !adopted
	t.fleet.setWaiting(t, startsTakeover)
	if startsTakeover {
		why = t.fleet.neighbourNotReady(t)
	}
	return why, expiry
}

func hasMark(instance string) func(*corev1.Service) bool {
	return func(twin *corev1.Service) bool { return twin.Labels[names.InstanceLabel] == instance }
}

// neighbourNotReady names a tenant of the namespace that holds up t's takeover, if there is one. A tenant
// that cannot be reached does so only if the namespace still has twins that cloud-provider-kubevirt made.
func (f *Fleet) neighbourNotReady(t *Tenant) desired.Cause {
	needed := kccmUnknown
	if slices.ContainsFunc(f.Infra.TwinsIn(t.InfraID.Namespace), hasMark("")) {
		needed = kccmAbsent
	}
	for _, found := range f.Directory.In(t.InfraID.Namespace) {
		if found.Excluded || found.Invalid != "" {
			continue
		}
		if other := f.Tenant(found.Name); other == nil || other.kccm.Load() < needed {
			return desired.Causef(names.NeighbourNotReady, "the tenants of a namespace are taken over together, "+
				"and %s is not ready for it or cannot be reached", found.ID)
		}
	}
	return desired.Cause{}
}

func (f *Fleet) setWaiting(t *Tenant, waits bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if waits && !t.ended() {
		f.waiting[t] = struct{}{}
	} else {
		delete(f.waiting, t)
	}
}

func (f *Fleet) wakeNeighbours(t *Tenant) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for other := range f.waiting {
		if other != t && other.InfraID.Namespace == t.InfraID.Namespace {
			other.control.Wake()
		}
	}
}
