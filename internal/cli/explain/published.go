package explain

import (
	"slices"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
)

// reportedServices returns the controller's current report, if it has to stand in for the tenant.
func (s Subject) reportedServices() *status.Services {
	if s.TenantSeen || s.Report == nil || s.Report.Stale {
		return nil
	}
	return s.Report.Services
}

// published returns the Service's entry in that report, or nil.
func (s Subject) published() *status.Service {
	twin := ""
	if s.Twin != nil {
		twin = s.Twin.Name
	}
	return s.reportedServices().Find(s.Key.String(), twin)
}

// reportIsComplete says that the report has all that the controller has to say of the Service.
func (s Subject) reportIsComplete() bool {
	if published := s.published(); published != nil {
		return published.Omitted == 0
	}
	return s.reportedServices() != nil && s.reportedServices().Omitted == 0
}

// judgePublished is for a user who cannot read the tenant.
func (e *Explanation) judgePublished(s Subject) {
	if s.reportedServices() != nil && !s.reportIsComplete() {
		e.Unseen = append(e.Unseen, "some of the controller's reasons, which did not fit in its report")
	}
	if published := s.published(); published != nil {
		for _, problem := range published.Problems {
			// The path is judged later, and gives the hop. It cannot see the pods behind endpoints.
			if problem.Reason != names.NoEndpoints || slices.ContainsFunc(e.Routes, func(r Route) bool { return r.Health == model.Ready }) {
				e.problem(problem)
			}
		}
	}
	if len(e.Addresses) == 0 && !slices.ContainsFunc(e.Problems, func(p Problem) bool { return p.Hop == AddressHop }) {
		e.problem(desired.Causef(names.AddressPending, "the load balancer has no address"))
	}
}
