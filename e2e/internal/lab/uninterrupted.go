package lab

import (
	"fmt"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Uninterrupted watches every version of the twin and its slices from now on. The Check that it
// returns holds as long as the twin has kept its address and never lacked a ready endpoint.
func (s *Service) Uninterrupted() Check {
	f := s.Tenant.Fleet
	f.T.Helper()
	twin, err := s.Twin()
	f.Must(err)
	var list discoveryv1.EndpointSliceList
	inNamespace := client.InNamespace(twin.Namespace)
	ofTwin := client.MatchingLabels{discoveryv1.LabelServiceName: twin.Name}
	f.Must(s.infra().List(f.Context(), &list, inNamespace, ofTwin))

	var outage atomic.Pointer[error]
	follow := func(kind client.ObjectList, which client.ListOption, check func(watch.Event) error) {
		since := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}}
		events, err := s.infra().Watch(f.Context(), kind, since, inNamespace, which)
		f.Must(err)
		f.T.Cleanup(events.Stop)
		go func() {
			var err error
			for err == nil {
				if event, open := <-events.ResultChan(); open && event.Type != watch.Error {
					err = check(event)
				} else {
					err = fmt.Errorf("the watch of %T ended: %v", kind, event.Object)
				}
			}
			outage.CompareAndSwap(nil, &err)
		}()
	}

	follow(&corev1.ServiceList{}, client.MatchingFields{"metadata.name": twin.Name}, func(event watch.Event) error {
		if event.Type == watch.Deleted {
			return fmt.Errorf("the twin of %s was deleted", s.Name)
		}
		return Equal("addresses of the twin", Addresses(event.Object.(*corev1.Service)), Addresses(twin))
	})
	serving := map[string]bool{}
	for _, slice := range list.Items {
		noteServing(serving, &slice, true)
	}
	follow(&discoveryv1.EndpointSliceList{}, ofTwin, func(event watch.Event) error {
		slice := event.Object.(*discoveryv1.EndpointSlice)
		noteServing(serving, slice, event.Type != watch.Deleted)
		if len(serving) == 0 {
			return fmt.Errorf("%s had no ready endpoint after slice %s was %s", s.Name, slice.Name, event.Type)
		}
		return nil
	})

	return func() error {
		if err := outage.Load(); err != nil {
			return *err
		}
		return nil
	}
}

// noteServing keeps in serving the names of the slices that have a ready endpoint.
func noteServing(serving map[string]bool, slice *discoveryv1.EndpointSlice, exists bool) {
	delete(serving, slice.Name)
	for _, endpoint := range slice.Endpoints {
		if exists && StateOf(endpoint.Conditions) == Ready {
			serving[slice.Name] = true
		}
	}
}
