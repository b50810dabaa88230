package fleet

import (
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/internal/tenantspec"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/provider"
)

// A tenant's stance says whether a cloud-provider-kubevirt of its own could disturb its neighbours.
const (
	mayDisturb int32 = iota
	outOfReach
	harmless
)

// standby adds the neighbours to Standby, and returns when the Lease will expire, if that is awaited.
func (t *Tenant) standby(spec *tenantspec.Spec, link provider.Status) (why desired.Cause, expiry time.Time) {
	var lease *remote.Lease
	conn, connected := link.Connection.(*remote.Connection)
	if connected {
		lease = conn.KCCMLease()
	}
	adopted := lease != nil && slices.ContainsFunc(t.fleet.Infra.Twins(t.InfraID), marked(t.fleet.Instance))
	why = tenantspec.Standby(spec, lease, adopted)
	if why.Reason == names.KCCMRunning || why.Reason == names.KCCMReturned {
		expiry = lease.Expiry
	}
	stance := mayDisturb
	switch {
	case spec.Takeover == names.HandBack:
	case connected && !why.Exists():
		stance = harmless
	case !connected && (link.ConnectError != nil || link.KubeconfigError != nil):
		stance = outOfReach
	}
	if t.stance.Swap(stance) != stance {
		t.fleet.wakeNeighbours(t)
	}
	// The slice controller of cloud-provider-kubevirt rewrites the slices of its whole namespace, so
	// those tenants move together. Only the start of a takeover waits for that: otherwise a tenant
	// could stop its neighbours by making up a Lease.
	waits := stance == harmless && lease != nil && t.Conn() == nil && !adopted
	t.fleet.setWaiting(t, waits)
	if waits {
		why = t.fleet.unclearNeighbour(t)
	}
	return why, expiry
}

func marked(instance string) func(*corev1.Service) bool {
	return func(twin *corev1.Service) bool { return twin.Labels[names.InstanceLabel] == instance }
}

// unclearNeighbour waits for a neighbour that is out of reach only if the namespace still has twins
// that cloud-provider-kubevirt made.
func (f *Fleet) unclearNeighbour(t *Tenant) desired.Cause {
	needed := outOfReach
	if slices.ContainsFunc(f.Infra.TwinsIn(t.InfraID.Namespace), marked("")) {
		needed = harmless
	}
	for _, entry := range f.Directory.In(t.InfraID.Namespace) {
		if other := f.Tenant(entry.Name); !entry.Excluded && entry.Invalid == "" && (other == nil || other.stance.Load() < needed) {
			return desired.Causef(names.NeighbourNotReady, "the tenants of a namespace are taken over together, and %s is not ready for it or cannot be reached", entry.ID)
		}
	}
	return desired.Cause{}
}

func (f *Fleet) setWaiting(t *Tenant, waits bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if waits && t.ctx.Err() == nil {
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
