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
	return twin.Annotations["metallb.io/ip-allocated-from-pool"] != "" || twin.Annotations["metallb.universe.tf/ip-allocated-from-pool"] != ""
}

// readAnnouncements treats a kind that is not installed as saying nothing: older MetalLBs lack them.
func readAnnouncements(ctx context.Context, c dynamic.Interface, twin *corev1.Service) (a Announcements, err error) {
	list := func(resource string, options metav1.ListOptions) ([]unstructured.Unstructured, error) {
		found, err := c.Resource(schema.GroupVersionResource{Group: "metallb.io", Version: "v1beta1", Resource: resource}).List(ctx, options)
		if err != nil {
			return nil, err
		}
		return found.Items, nil
	}
	ofTwin := labels.Set{"metallb.io/service-namespace": twin.Namespace, "metallb.io/service-name": twin.Name}
	unreported := false
	for _, protocol := range []struct{ name, statuses, advertisements string }{
		{"L2", "servicel2statuses", "l2advertisements"}, {"BGP", "servicebgpstatuses", "bgpadvertisements"},
	} {
		advertisements, _ := list(protocol.advertisements, metav1.ListOptions{Limit: 1}) // only a hint, so the right to read them is optional
		statuses, err := list(protocol.statuses, metav1.ListOptions{LabelSelector: ofTwin.String()})
		if err == nil && len(statuses) == 0 {
			statuses, err = list(protocol.statuses, metav1.ListOptions{Limit: 100}) // to see whether speakers report at all
		}
		if apierrors.IsNotFound(err) {
			unreported = unreported || len(advertisements) > 0
			continue
		} else if err != nil {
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
	a.Announcers, a.Expected = slices.Compact(a.Announcers), a.Expected && !unreported
	return a, nil
}
