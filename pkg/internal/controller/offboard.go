package controller

import (
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/shard"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	// proofRecheck is how often a departure is looked into that the live reads did not confirm.
	proofRecheck = 30 * time.Second
	// releasesPerPass keeps a pass within the write window.
	releasesPerPass = 50
)

// departure is a tenant that has marked twins, but that nothing announces.
type departure struct {
	id   tenant.ID
	term *shard.Term
	// empty is since when it has had no VM either, or zero.
	empty time.Time
	why   desired.Finding
}

// reconcileDeparture releases a tenant's twins once its Cluster or Secret is gone, none of its VMs
// remains, and the grace has passed. It needs no answer from the tenant.
func (p *pass) reconcileDeparture() (time.Duration, error) {
	twins := slices.DeleteFunc(p.Infra.Twins(p.infraID), func(twin *corev1.Service) bool {
		return twin.Labels[names.InstanceLabel] != p.Instance || twin.DeletionTimestamp != nil
	})
	if p.listing != nil || len(twins) == 0 || !p.observeDeparted(client.ObjectKeyFromObject(twins[0])) {
		p.forgetDeparture(p.infraID)
		return 0, nil
	}
	twins = slices.DeleteFunc(twins, func(twin *corev1.Service) bool { return !p.tenant.Keeps(twin) })
	d := p.noteDeparture(nil)
	defer p.noteDeparture(&d)

	owns := func(vm *model.VM) bool { return p.tenant.Owns(vm.Key, vm.Labels) }
	ownsInstance := func(vmi *model.VMI) bool { return p.tenant.Owns(vmi.Key, vmi.Labels) }
	if slices.ContainsFunc(p.Infra.VMsIn(p.infraID.Namespace), owns) || slices.ContainsFunc(p.Infra.VMIsIn(p.infraID.Namespace), ownsInstance) {
		d.empty, d.why = time.Time{}, desired.Findingf(names.VMsRemain, "its Cluster or Secret is gone, but its load balancers stay as long as it has VMs")
		return 0, nil
	}
	if d.empty.IsZero() {
		d.empty = time.Now()
	}
	if left := p.Grace - time.Since(d.empty); left > 0 {
		d.why = desired.Findingf(names.InGrace, "its load balancers are released at %s", d.empty.Add(p.Grace).UTC().Format(time.RFC3339))
		return left, nil
	}

	gone, err := p.Directory.ProveGone(p.ctx, d.id, p.tenant.FoundBy)
	var machines []*model.VM
	if gone {
		machines, err = infra.LiveMachines(p.ctx, p.Client, p.infraID.Namespace, "")
	}
	if err != nil {
		d.why = desired.Findingf(names.DepartureNotProven, "%v", err)
		return 0, err
	}
	if !gone || slices.ContainsFunc(machines, owns) {
		d.why = desired.Findingf(names.DepartureNotProven, "a live read still finds its Cluster, its Secret or a VM")
		return proofRecheck, nil
	}
	for _, twin := range twins[:min(len(twins), releasesPerPass)] {
		if err := p.release(twin); err != nil {
			return 0, err
		}
	}
	return 0, nil // each deletion wakes the tenant again
}

// noteDeparture stores update, unless it is nil, and returns what is stored. A new term starts afresh.
func (p *pass) noteDeparture(update *departure) departure {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := p.departures[p.infraID]
	if d == nil && update != nil {
		return *update // the tenant came back meanwhile
	}
	if d == nil || d.term != p.term {
		d = &departure{id: p.tenant.ID, term: p.term}
		p.departures[p.infraID] = d
	}
	if update != nil {
		if update.why.Reason != d.why.Reason {
			logr.FromContextOrDiscard(p.ctx).Info("Tenant has departed", "reason", update.why.Reason, "message", update.why.Message)
		}
		*d = *update
	}
	return *d
}

func (c *Controllers) forgetDeparture(infraID tenant.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.departures, infraID)
}

func (c *Controllers) wakeOffboard(infraID tenant.ID) {
	if c.Directory.Lookup(infraID) != nil {
		c.forgetDeparture(infraID)
	} else {
		c.offboards.add(infraID, table.Key{})
	}
}

func (c *Controllers) wakeDepartures(namespace string) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for infraID := range c.departures {
		if infraID.Namespace == namespace {
			c.offboards.add(infraID, table.Key{})
		}
	}
}
