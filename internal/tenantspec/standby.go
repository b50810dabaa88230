package tenantspec

import (
	"time"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
)

// Standby says why a tenant with this Lease of cloud-provider-kubevirt, which may be nil, is not to be
// served yet. adopted says that kvfleet has served it before, which counts as the operator's consent.
func Standby(spec *Spec, lease *remote.Lease, adopted bool) desired.Cause {
	consentWithdrawn := spec.Takeover != "" && spec.Takeover != names.OptIn
	adopted = adopted && !consentWithdrawn
	switch {
	case lease == nil:
		return desired.Cause{}
	case !adopted && !spec.OptedIn():
		return desired.Causef(names.NotOptedIn,
			"the tenant has had cloud-provider-kubevirt; see `kvfleet plan %s`, then run `kvfleet takeover %[1]s`",
			spec.ID)
	case !time.Now().Before(lease.Expiry):
		return desired.Cause{}
	case adopted && lease.NoSignOfHolder:
		// The Lease stays after a takeover, so waiting for its expiry would delay every later connection.
		// If a holder does run, its next renewal makes kvfleet stand by.
		return desired.Cause{}
	case adopted:
		return desired.Causef(names.KCCMReturned,
			"a cloud-provider-kubevirt holds the Lease %s of a tenant that kvfleet serves; "+
				"stop it, or run `kvfleet handback %s`", names.KCCMLease, spec.ID)
	case lease.NoSignOfHolder:
		return desired.Causef(names.KCCMRunning,
			"waiting for the duration of the Lease %s, to be sure that it is no longer renewed", names.KCCMLease)
	default:
		return desired.Causef(names.KCCMRunning,
			"the Lease %s is still being renewed; stop the tenant's cloud-provider-kubevirt", names.KCCMLease)
	}
}
