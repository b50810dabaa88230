package lab

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
)

// Inherits returns the Service under the UID of an earlier one, so that its checks look at that one's
// twin. Edit undoes that.
func (s *Service) Inherits(earlier *Service) *Service {
	heir := &Service{Service: s.DeepCopy(), Tenant: s.Tenant}
	heir.UID = earlier.UID
	return heir
}

// Parked holds when the twin is parked: it has an address, and no selector, slice or Endpoints object.
func (s *Service) Parked() error {
	twin, err := s.Twin()
	if err != nil {
		return err
	}
	found, err := s.TwinSlices()
	_, endpoints := Get[corev1.Endpoints](s.infra(), twin.Namespace, twin.Name) //nolint:staticcheck // still in use
	return errors.Join(err, Absent("the Endpoints of "+s.Name, endpoints),
		Equal("parked label of "+s.Name, twin.Labels["kvfleet.io/parked"], "true"),
		Equal("whether "+s.Name+" has an address", len(Addresses(twin)) > 0, true),
		Equal("selector labels of "+s.Name, len(twin.Spec.Selector), 0),
		Equal("slices of "+s.Name, len(found), 0))
}

// TwinEvents returns the Events on the twin, also once it is gone.
func (s *Service) TwinEvents() ([]corev1.Event, error) {
	return s.infra().events(s.Tenant.VMNamespace, s.TwinName())
}

// TwinHasEvent holds when the twin has an Event whose message has the fragment.
func (s *Service) TwinHasEvent(reason, fragment string) Check {
	return hasEvent(s.TwinEvents, reason, fragment)
}
