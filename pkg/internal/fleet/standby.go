package fleet

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/remote"
)

// Standby says why a tenant with this Lease, which may be nil, is not to be served yet.
func Standby(listing *infra.Listing, lease *remote.Lease) desired.Finding {
	switch {
	case lease == nil:
		return desired.Finding{}
	case !listing.OptedIn():
		return desired.Findingf(names.NotOptedIn, "the tenant has had cloud-provider-kubevirt; see `kvfleet plan %s`, then run `kvfleet takeover %[1]s`", listing.ID)
	case time.Now().Before(lease.Expiry):
		return desired.Findingf(names.KCCMRunning, "the Lease %s is still being renewed; stop the tenant's cloud-provider-kubevirt", names.KCCMLease)
	default:
		return desired.Finding{}
	}
}

// A member's stance says whether a cloud-provider-kubevirt of its tenant could disturb the neighbours.
const (
	mayDisturb int32 = iota
	outOfReach
	harmless
)

// standby adds the neighbours to Standby, and returns when the Lease will expire, if it is to.
func (m *member) standby(listing *infra.Listing) (why desired.Finding, expiry time.Time) {
	var lease *remote.Lease
	if m.link.conn != nil {
		lease = m.link.conn.KCCMLease()
	}
	why = Standby(listing, lease)
	if why.Reason == names.KCCMRunning {
		expiry = lease.Expiry
	}
	stance := mayDisturb
	switch {
	case listing.Takeover == names.HandBack:
	case m.link.conn != nil && !why.Exists():
		stance = harmless
	case m.link.conn == nil && (m.link.failure != nil || m.link.badSecret.Exists()):
		stance = outOfReach
	}
	if m.stance.Swap(stance) != stance {
		m.fleet.wakeNeighbours(m)
	}
	// The slice controller of cloud-provider-kubevirt rewrites the slices of its whole namespace, so
	// those tenants move together. Only the start of a takeover waits for that: otherwise a tenant
	// could stop its neighbours by making up a Lease.
	waits := stance == harmless && lease != nil && m.engaged.Load() == nil && !m.adopted()
	m.fleet.setWaiting(m, waits)
	if waits {
		why = m.fleet.unclearNeighbour(m)
	}
	return why, expiry
}

func (m *member) adopted() bool {
	return slices.ContainsFunc(m.fleet.infra.Twins(m.infraID), func(twin *corev1.Service) bool {
		return twin.Labels[names.InstanceLabel] == m.fleet.installation.Instance
	})
}

// unclearNeighbour waits for a neighbour that is out of reach only if the namespace still has twins
// that cloud-provider-kubevirt made.
func (f *Fleet) unclearNeighbour(m *member) desired.Finding {
	needed := outOfReach
	if slices.ContainsFunc(f.infra.TwinsIn(m.infraID.Namespace), func(twin *corev1.Service) bool { return twin.Labels[names.InstanceLabel] == "" }) {
		needed = harmless
	}
	for _, listing := range f.directory.In(m.infraID.Namespace) {
		if other := f.member(listing.InfraID); !listing.Excluded && listing.Invalid == "" && (other == nil || other.stance.Load() < needed) {
			return desired.Findingf(names.NeighbourNotReady, "the tenants of a namespace are taken over together, and %s is not ready for it or cannot be reached", listing.ID)
		}
	}
	return desired.Finding{}
}

func (f *Fleet) setWaiting(m *member, waits bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if waits {
		f.waiting[m] = struct{}{}
	} else {
		delete(f.waiting, m)
	}
}

func (f *Fleet) wakeNeighbours(m *member) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for other := range f.waiting {
		if other != m && other.infraID.Namespace == m.infraID.Namespace {
			other.wake()
		}
	}
}
