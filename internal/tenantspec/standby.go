package tenantspec

import (
	"time"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
)

// Standby says why a tenant with this Lease of cloud-provider-kubevirt, which may be nil, is not to be
// served yet. adopted says that kvfleet has served it before, which stands for the operator's consent.
func Standby(spec *Spec, lease *remote.Lease, adopted bool) desired.Cause {
	switch adopted = adopted && (spec.Takeover == "" || spec.Takeover == names.OptIn); {
	case lease == nil:
		return desired.Cause{}
	case !adopted && !spec.OptedIn():
		return desired.Causef(names.NotOptedIn, "the tenant has had cloud-provider-kubevirt; see `kvfleet plan %s`, then run `kvfleet takeover %[1]s`", spec.ID)
	case !time.Now().Before(lease.Expiry):
		return desired.Cause{}
	case adopted:
		return desired.Causef(names.KCCMReturned, "a cloud-provider-kubevirt holds the Lease %s of a tenant that kvfleet serves; stop it, or run `kvfleet handback %s`", names.KCCMLease, spec.ID)
	default:
		return desired.Causef(names.KCCMRunning, "the Lease %s is still being renewed; stop the tenant's cloud-provider-kubevirt", names.KCCMLease)
	}
}
