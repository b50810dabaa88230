package status

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

// maxServices is the most Services that one tenant's report lists.
const maxServices = 100

// Service is what the controller publishes of a tenant Service that is refused, pending or degraded, or
// has a VM left out.
type Service struct {
	// Name is "namespace/name" in the tenant.
	Name string
	// Twin is the name of its twin, whether or not that exists.
	Twin string
	// Problems are those in the Service's conditions: that of Ready first, then that of Degraded.
	Problems []desired.Cause
	LeftOut  []sliceplan.Skip
	// Omitted counts the entries of LeftOut that did not fit.
	Omitted int
}

// Services is the part of a tenant's status that is about single Services.
type Services struct {
	Items []Service
	// Omitted counts the Services that did not fit.
	Omitted int
}

// WithoutEndpoints counts the Services that have an address and no ready endpoint, by their pods.
type WithoutEndpoints struct{ ReadyPods, NoPods, UnknownPods int }

// Total counts all of them.
func (w WithoutEndpoints) Total() int { return w.ReadyPods + w.NoPods + w.UnknownPods }

// NewService returns what is published of a Service, and whether there is anything to say of it.
func NewService(key types.NamespacedName, computed servicestatus.Status) (s Service, worthReporting bool) {
	for _, cause := range []desired.Cause{computed.Ready, computed.Degraded} {
		if cause.Exists() && cause.Reason != names.Served {
			shortened := desired.Causef(cause.Reason, "%s", cause.Message)
			s.Problems = append(s.Problems, shortened)
		}
	}
	s.LeftOut = computed.Details.LeftOut
	if len(s.Problems)+len(s.LeftOut) == 0 {
		return s, false
	}
	s.Name = text.Plain(key.String(), validation.DNS1123SubdomainMaxLength)
	s.Twin, s.Omitted = computed.Details.Twin, computed.Details.Omitted
	return s, true
}

// NewServices sorts the items, those with a problem first, and keeps as many as one tenant may report.
func NewServices(items []Service) *Services {
	slices.SortFunc(items, func(a, b Service) int {
		return cmp.Or(desired.TrueFirst(len(a.Problems) > 0, len(b.Problems) > 0), cmp.Compare(a.Name, b.Name))
	})
	kept := min(len(items), maxServices)
	return &Services{Items: items[:kept], Omitted: len(items) - kept}
}

// Find returns what is published of the Service with this "namespace/name" and twin, or nil. An empty
// twin matches any. s may be nil.
func (s *Services) Find(name, twin string) *Service {
	if s == nil {
		return nil
	}
	for i, item := range s.Items {
		sameTwin := twin == "" || item.Twin == twin
		if item.Name == name && sameTwin {
			return &s.Items[i]
		}
	}
	return nil
}
