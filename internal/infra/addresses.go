package infra

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Unlike the other indexes of twins, these include the parked ones.
var (
	twinsByHolder     = store.NewIndex(holderTerms)
	nodePortsByHolder = store.NewSum(holderTerms, model.CountNodePorts)
	parkedByHolder    = store.NewIndex(func(twin *corev1.Service) []string {
		if holder, found := names.HolderOf(twin); found && names.IsParked(twin) {
			return []string{holder.InfraID.String()}
		}
		return nil
	})
	twinsByClaim = store.NewIndex(func(twin *corev1.Service) (terms []string) {
		if holder, found := names.HolderOf(twin); found {
			for _, claim := range model.TwinClaims(twin) {
				terms = append(terms, claimTerm(holder.InfraID, claim))
			}
		}
		return terms
	})
)

func holderTerms(twin *corev1.Service) []string {
	if holder, found := names.HolderOf(twin); found {
		return []string{holder.InfraID.String()}
	}
	return nil
}

func claimTerm(infraID tenant.ID, claim model.Claim) string {
	return infraID.Namespace + "/" + infraID.Name + " " + claim.Term()
}

// Held returns a tenant's twins together with its parked ones.
func (c *Cache) Held(infraID tenant.ID) []*corev1.Service {
	return c.Services.Find(twinsByHolder, infraID.String())
}

// CountHeld is the length of what Held would return.
func (c *Cache) CountHeld(infraID tenant.ID) int {
	return c.Services.Count(twinsByHolder, infraID.String())
}

// CountNodePorts returns how many node ports the twins of Held take.
func (c *Cache) CountNodePorts(infraID tenant.ID) int {
	return c.Services.Sum(nodePortsByHolder, infraID.String())
}

// Parked returns a tenant's parked twins.
func (c *Cache) Parked(infraID tenant.ID) []*corev1.Service {
	return c.Services.Find(parkedByHolder, infraID.String())
}

// HeldWith returns the tenant's twins, parked or not, that match the claim.
func (c *Cache) HeldWith(infraID tenant.ID, claim model.Claim) []*corev1.Service {
	return c.Services.Find(twinsByClaim, claimTerm(infraID, claim))
}
