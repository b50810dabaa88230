package remote

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/names"
)

const (
	// defaultLeaseSeconds is a cloud controller manager's default, for a Lease that states no duration.
	defaultLeaseSeconds = 15
	// renewalWait covers two renewals of a cloud controller manager, which renews every 2 s by default.
	renewalWait = 5 * time.Second
)

// Lease is the Lease of the tenant's own cloud controller manager.
type Lease struct {
	// Expiry is the Lease's duration after this connection first saw its present renewTime. As in leader
	// election, it depends on this machine's clock alone. It is zero if the Lease was released.
	Expiry time.Time
	// NoSignOfHolder says that this connection has seen no renewal, and that renewTime does not look
	// recent either. The holder's clock may be wrong, so only Expiry proves that the holder has stopped.
	NoSignOfHolder bool

	renewTime time.Time
}

// KCCMLease returns nil if the tenant has never had a cloud controller manager.
func (c Cache) KCCMLease() *Lease { return c.Leases.Get(names.KCCMLease) }

// ObserveKCCMLease is KCCMLease for a command, which cannot wait for the whole duration. If there is no sign
// of the holder, it waits a few seconds for a renewal, and returns the Lease as expired if none comes.
func (c Cache) ObserveKCCMLease(ctx context.Context) *Lease {
	lease := c.KCCMLease()
	if lease == nil || !lease.NoSignOfHolder {
		return lease
	}
	changed := func(context.Context) (bool, error) { return c.KCCMLease() != lease, nil }
	timeout := min(renewalWait, time.Until(lease.Expiry))
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, timeout, true, changed)
	if err != nil && ctx.Err() == nil {
		return &Lease{}
	}
	return c.KCCMLease()
}

// readLease returns what is cached of the Lease.
func (c Cache) readLease(lease *coordinationv1.Lease) *Lease {
	if ptr.Deref(lease.Spec.HolderIdentity, "") == "" || lease.Spec.RenewTime == nil {
		return &Lease{}
	}
	renewTime, before := lease.Spec.RenewTime.Time, c.KCCMLease()
	if before != nil && before.renewTime.Equal(renewTime) {
		return before
	}
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, defaultLeaseSeconds)) * time.Second
	return &Lease{
		Expiry:         time.Now().Add(duration),
		NoSignOfHolder: before == nil && time.Since(renewTime) > duration,
		renewTime:      renewTime,
	}
}
