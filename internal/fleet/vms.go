package fleet

import (
	"net/netip"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
)

// countVMs adds to a tenant's status how many of its VMs run, are checked and are held. It reads only the infra
// cluster's caches, so it also works while the tenant is down.
func (t *Tenant) countVMs(s *status.Tenant) {
	cache := t.fleet.Infra
	for _, vmi := range cache.VMIsLabelledIn(t.Namespace(), t.Spec().Policy.VMs.Labels) {
		if vmi.Running {
			s.VMs++
		}
	}

	answered := sets.New[netip.Addr]()
	for _, probe := range t.Health.Checked() {
		answered.Insert(probe.Target.Addr())
	}
	checked, held := sets.New[string](), map[names.Reason]sets.Set[string]{}
	for _, twin := range cache.Twins(t.InfraID) {
		for _, slice := range cache.SlicesOf(client.ObjectKeyFromObject(twin)) {
			if !t.fleet.Manages(slice) {
				continue
			}
			for i := range slice.Endpoints {
				if e := sliceplan.ReadEndpoint(&slice.Endpoints[i]); answered.Has(e.Address) {
					checked.Insert(e.VM)
				}
			}
			for vm, why := range sliceplan.StoredHolds(slice) {
				if held[why.Reason] == nil {
					held[why.Reason] = sets.New[string]()
				}
				held[why.Reason].Insert(vm)
			}
		}
	}
	s.CheckedVMs = checked.Len()
	for reason, vms := range held {
		if s.HeldVMs == nil {
			s.HeldVMs = map[names.Reason]int{}
		}
		s.HeldVMs[reason] = vms.Len()
	}
}
