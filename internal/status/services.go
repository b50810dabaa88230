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

const (
	// maxServices is the most that one tenant adds to a report.
	maxServices = 100
	// maxWithServices is the size up to which a report has room for them. It is written on each change.
	maxWithServices = 64 << 10
)

// Service is what the controller publishes of a tenant Service that is refused, pending or degraded, or
// has a VM left out. Its JSON is stored, so fields may be added but not changed.
type Service struct {
	// Name is "namespace/name" in the tenant.
	Name string `json:"name"`
	// Twin is the name of its twin, whether or not that exists.
	Twin string `json:"twin,omitempty"`
	// Problems are those in the Service's conditions.
	Problems []desired.Cause  `json:"problems,omitempty"`
	LeftOut  []sliceplan.Skip `json:"leftOut,omitempty"`
	// Omitted counts the entries of LeftOut that did not fit.
	Omitted int `json:"omitted,omitempty"`
}

// Services is the part of a tenant's row that is about single Services.
type Services struct {
	Items []Service `json:"items,omitempty"`
	// Omitted counts the Services that did not fit.
	Omitted int `json:"omitted,omitempty"`
}

// WithoutEndpoints counts the Services that have an address and no ready endpoint, by their pods.
type WithoutEndpoints struct{ ReadyPods, NoPods, UnknownPods int }

// NewService also reports whether there is anything to say of the Service.
func NewService(key types.NamespacedName, v servicestatus.Status) (s Service, worthReporting bool) {
	for _, finding := range []desired.Cause{v.Ready, v.Degraded} {
		if finding.Exists() && finding.Reason != names.Served {
			s.Problems = append(s.Problems, desired.Causef(finding.Reason, "%s", finding.Message)) // which shortens it
		}
	}
	if s.LeftOut = v.Details.LeftOut; len(s.Problems)+len(s.LeftOut) == 0 {
		return s, false
	}
	s.Name, s.Twin, s.Omitted = text.Plain(key.String(), validation.DNS1123SubdomainMaxLength), v.Details.Twin, v.Details.Omitted
	return s, true
}

// NewServices sorts items, those with a problem first, and keeps as many as one tenant may report.
func NewServices(items []Service) *Services {
	slices.SortFunc(items, func(a, b Service) int {
		return cmp.Or(cmp.Compare(min(len(b.Problems), 1), min(len(a.Problems), 1)), cmp.Compare(a.Name, b.Name))
	})
	return (&Services{Items: items}).first(maxServices)
}

// first returns a copy with at most limit items. s may be nil.
func (s *Services) first(limit int) *Services {
	if s == nil || len(s.Items) <= limit {
		return s
	}
	return &Services{Items: slices.Clone(s.Items[:limit]), Omitted: s.Omitted + len(s.Items) - limit}
}

// Find returns what is published of the Service with this "namespace/name" and twin, or nil. An empty
// twin matches any. s may be nil.
func (s *Services) Find(name, twin string) *Service {
	if s == nil {
		return nil
	}
	if i := slices.IndexFunc(s.Items, func(item Service) bool { return item.Name == name && cmp.Or(twin, item.Twin) == item.Twin }); i >= 0 {
		return &s.Items[i]
	}
	return nil
}
