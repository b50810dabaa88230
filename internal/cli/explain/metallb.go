package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// Announcer is an infra node from which MetalLB announces an address.
type Announcer struct {
	Host string `json:"host"`
	// Protocol is L2 or BGP.
	Protocol string `json:"protocol"`
}

// Announcements is what MetalLB's speakers say of one twin.
type Announcements struct {
	Announcers []Announcer
	// Expected says that speakers announce this cluster's addresses. MetalLB's allocator is also used alone.
	Expected bool
}

// speakerStatus is the part that ServiceL2Status and ServiceBGPStatus have in common.
type speakerStatus struct {
	Status struct {
		Node             string `json:"node"`
		ServiceName      string `json:"serviceName"`
		ServiceNamespace string `json:"serviceNamespace"`
	} `json:"status"`
}

func allocatedByMetalLB(twin *corev1.Service) bool {
	return twin.Annotations["metallb.io/ip-allocated-from-pool"] != "" ||
		twin.Annotations["metallb.universe.tf/ip-allocated-from-pool"] != ""
}

// protocols has MetalLB's resources for each way of announcing an address.
var protocols = []struct{ name, statuses, advertisements string }{
	{"L2", "servicel2statuses", "l2advertisements"},
	{"BGP", "servicebgpstatuses", "bgpadvertisements"},
}

// readAnnouncements does without a status resource that is not installed, since older MetalLBs lack them.
func readAnnouncements(ctx context.Context, c dynamic.Interface, twin *corev1.Service) (a Announcements, err error) {
	list := func(resource string, options metav1.ListOptions) ([]unstructured.Unstructured, error) {
		ofMetalLB := schema.GroupVersionResource{Group: "metallb.io", Version: "v1beta1", Resource: resource}
		found, err := c.Resource(ofMetalLB).List(ctx, options)
		if err != nil {
			return nil, err
		}
		return found.Items, nil
	}
	ofTwin := labels.Set{"metallb.io/service-namespace": twin.Namespace, "metallb.io/service-name": twin.Name}
	announcesWithoutStatus := false
	for _, protocol := range protocols {
		// The advertisements are only a hint, so the right to read them is optional.
		advertisements, _ := list(protocol.advertisements, metav1.ListOptions{Limit: 1})
		statuses, err := list(protocol.statuses, metav1.ListOptions{LabelSelector: ofTwin.String()})
		if err == nil && len(statuses) == 0 { // see whether the speakers report on any Service
			statuses, err = list(protocol.statuses, metav1.ListOptions{Limit: 100})
		}
		if apierrors.IsNotFound(err) {
			announcesWithoutStatus = announcesWithoutStatus || len(advertisements) > 0
			continue
		}
		if err != nil {
			return a, err
		}
		a.Expected = a.Expected || len(statuses)+len(advertisements) > 0
		for _, object := range statuses {
			var s speakerStatus
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &s); err != nil {
				return a, fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
			}
			if s.Status.ServiceNamespace == twin.Namespace && s.Status.ServiceName == twin.Name && s.Status.Node != "" {
				a.Announcers = append(a.Announcers, Announcer{Host: s.Status.Node, Protocol: protocol.name})
			}
		}
	}
	slices.SortStableFunc(a.Announcers, func(x, y Announcer) int { return cmp.Compare(x.Host, y.Host) })
	a.Announcers = slices.Compact(a.Announcers)
	a.Expected = a.Expected && !announcesWithoutStatus
	return a, nil
}
