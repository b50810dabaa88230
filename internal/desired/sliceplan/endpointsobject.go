package sliceplan

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// maxEndpointsObjectAddresses is where Kubernetes' own controller cuts an Endpoints object off.
const maxEndpointsObjectAddresses = 1000

// EndpointsObjectPlan is what to do with a twin's core Endpoints object. The zero plan changes nothing.
type EndpointsObjectPlan struct {
	// Write is the whole object, if it is missing or differs.
	Write  *model.CoreEndpoints
	Delete bool
}

// EndpointsObject plans the Endpoints object from the slices as they are written, so it always comes after them.
// Older releases of Calico, Kube-OVN and kube-vip read nothing else.
func EndpointsObject(v desired.View) EndpointsObjectPlan {
	have := v.EndpointsObject
	if v.Twins && v.Twin != nil && v.Parks(v.Twin) {
		return EndpointsObjectPlan{Delete: have != nil}
	}
	if !v.Slices || !v.HasTwin() || v.Twin.DeletionTimestamp != nil || len(v.Twin.Spec.Selector) > 0 {
		return EndpointsObjectPlan{}
	}
	written := slicesByManager(v)
	if len(written.own) > 0 && v.Policy.Endpoints.EndpointsObject {
		want := renderEndpointsObject(v, written.own)
		if have != nil && have.Digest == model.NewEndpointsObject(want).Digest {
			return EndpointsObjectPlan{}
		}
		return EndpointsObjectPlan{Write: want}
	}
	// An object that nobody keeps up to date goes, once the twin has slices that somebody does.
	handedOver := len(written.foreign) > 0 && len(written.selected) == 0
	replaced := len(written.own) > 0 || handedOver
	return EndpointsObjectPlan{Delete: have != nil && !have.Foreign && replaced}
}

func renderEndpointsObject(v desired.View, own []*discoveryv1.EndpointSlice) *model.CoreEndpoints {
	origin, _ := names.OriginOf(v.Twin)
	object := &model.CoreEndpoints{ObjectMeta: metav1.ObjectMeta{
		Namespace:       v.Twin.Namespace,
		Name:            v.Twin.Name,
		Labels:          origin.Labels(v.Instance),
		OwnerReferences: OwnedBy(v.Twin),
	}}
	object.Labels[discoveryv1.LabelSkipMirror] = "true"
	object.Labels[names.EndpointsManagerLabel] = names.SliceManager
	if len(v.Twin.Spec.IPFamilies) > 0 { // the object has only the primary family
		own = ofFamily(own, v.Twin.Spec.IPFamilies[0])
	}
	room := maxEndpointsObjectAddresses
	for _, slice := range own {
		subset := renderSubset(slice, room)
		addresses := len(subset.Addresses) + len(subset.NotReadyAddresses)
		if addresses > 0 {
			object.Subsets = append(object.Subsets, subset)
		}
		room -= addresses
	}
	return object
}

func renderSubset(slice *discoveryv1.EndpointSlice, room int) (subset model.CoreEndpointSubset) {
	for _, port := range slice.Ports {
		subset.Ports = append(subset.Ports, corev1.EndpointPort{
			Name:        ptr.Deref(port.Name, ""),
			Port:        ptr.Deref(port.Port, 0),
			Protocol:    ptr.Deref(port.Protocol, corev1.ProtocolTCP),
			AppProtocol: port.AppProtocol,
		})
	}
	for i := range min(len(slice.Endpoints), room) {
		entry := &slice.Endpoints[i]
		e := ReadEndpoint(entry)
		address := corev1.EndpointAddress{IP: e.Address.String(), NodeName: entry.NodeName, TargetRef: entry.TargetRef}
		if e.Ready() {
			subset.Addresses = append(subset.Addresses, address)
		} else {
			subset.NotReadyAddresses = append(subset.NotReadyAddresses, address)
		}
	}
	return subset
}

// OwnedBy returns the owner references of a twin's slices and Endpoints object.
func OwnedBy(twin *corev1.Service) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(twin, corev1.SchemeGroupVersion.WithKind("Service"))}
}
