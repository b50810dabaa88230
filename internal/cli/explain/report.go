package explain

import (
	"slices"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
)

// reportedServices returns what the tenant's report says of its Services. It returns nil if the report is
// stale, or is not needed because the tenant itself was read.
func (s Subject) reportedServices() *status.Services {
	if s.TenantSeen || s.Report == nil || s.Report.Stale {
		return nil
	}
	return s.Report.Services
}

// published returns the Service's entry in reportedServices, or nil.
func (s Subject) published() *status.Service {
	twin := ""
	if s.Twin != nil {
		twin = s.Twin.Name
	}
	return s.reportedServices().Find(s.Key.String(), twin)
}

// reportIsComplete reports whether the report has all that the controller has to say of the Service.
func (s Subject) reportIsComplete() bool {
	if published := s.published(); published != nil {
		return published.Omitted == 0
	}
	return s.reportedServices() != nil && s.reportedServices().Omitted == 0
}

// checkReport takes the problems from the tenant's report, for a user who cannot read the tenant.
func (e *Explanation) checkReport(s Subject) {
	if s.reportedServices() != nil && !s.reportIsComplete() {
		e.Unseen = append(e.Unseen, "some of the controller's reasons, which did not fit in its report")
	}
	if published := s.published(); published != nil {
		// checkPath finds a twin with no endpoint, and names the hop. It cannot see the pods behind endpoints.
		anyReady := slices.ContainsFunc(e.Routes, func(r Route) bool { return r.Health == model.Ready })
		for _, problem := range published.Problems {
			if problem.Reason != names.NoEndpoints || anyReady {
				e.addProblem(problem)
			}
		}
	}
	explained := slices.ContainsFunc(e.Problems, func(p Problem) bool { return p.Hop == AddressHop })
	if len(e.Addresses) == 0 && !explained {
		e.addProblem(desired.Causef(names.AddressPending, "the load balancer has no address"))
	}
}
