package remote

import (
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
)

var servicesByClaim = store.NewIndex(func(s *model.Service) (terms []string) {
	for _, claim := range s.StatedClaims() {
		terms = append(terms, claim.Term())
	}
	return terms
})

// ServicesWith returns the Services that make the claim. One that is found by its name may be of any type.
func (c Cache) ServicesWith(claim model.Claim) []*model.Service {
	if claim.Kind != model.ByName {
		return c.Services.Find(servicesByClaim, claim.Term())
	}
	if service := c.Services.Get(store.Key{Namespace: claim.Namespace, Name: claim.Value}); service != nil {
		return []*model.Service{service}
	}
	return nil
}

// CountServicesWith counts the Services that state the claim, which is not one by name.
func (c Cache) CountServicesWith(claim model.Claim) int {
	return c.Services.Count(servicesByClaim, claim.Term())
}
