package infra

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/model"
)

// VMIs and VirtualMachines are large, and little of them is read. With KubeVirt's own types one object
// that does not decode would fail the list for every tenant, and unstructured ones are costly.

// partial is an object of which only the metadata and the fields of Body are decoded.
type partial[Body any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	// body is nil if it did not decode. It is never changed.
	body *Body
}

// UnmarshalJSON fails only for the metadata, which the API server has validated.
func (p *partial[Body]) UnmarshalJSON(data []byte) error {
	var head metav1.PartialObjectMetadata
	if err := json.Unmarshal(data, &head); err != nil {
		return err
	}
	*p = partial[Body]{head.TypeMeta, head.ObjectMeta, new(Body)}
	if json.Unmarshal(data, p.body) != nil {
		p.body = nil
	}
	return nil
}

// DeepCopyObject implements runtime.Object.
func (p *partial[Body]) DeepCopyObject() runtime.Object {
	return &partial[Body]{p.TypeMeta, *p.DeepCopy(), p.body}
}

type partialList[Body any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []partial[Body] `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *partialList[Body]) DeepCopyObject() runtime.Object {
	list := &partialList[Body]{l.TypeMeta, *l.DeepCopy(), slices.Clone(l.Items)}
	for i := range list.Items {
		list.Items[i].ObjectMeta = *l.Items[i].DeepCopy()
	}
	return list
}

// vmBody is the part of a VirtualMachine's spec that is read.
type vmBody struct {
	Spec struct {
		Template struct {
			Metadata struct {
				Labels map[string]string `json:"labels"`
			} `json:"metadata"`
		} `json:"template"`
	} `json:"spec"`
}

func init() {
	register[model.VMIBody](kube.VMIKind)
	register[vmBody](kube.VMKind)
	metav1.AddToGroupVersion(kube.Scheme, kube.VMIKind.GroupVersion())
}

func register[Body any](kind schema.GroupVersionKind) {
	kube.Scheme.AddKnownTypeWithName(kind, &partial[Body]{})
	kube.Scheme.AddKnownTypeWithName(kind.GroupVersion().WithKind(kind.Kind+"List"), &partialList[Body]{})
}

func (c *Cache) readVMI(object *partial[model.VMIBody]) *model.VMI {
	object.Namespace, object.Labels = intern(object.Namespace), internMap(object.Labels)
	vmi, now := model.NewVMI(object, object.body), time.Now()
	vmi.Host = intern(vmi.Host)
	if !c.synced.Load() && c.Check(time.Time{}) == nil {
		c.synced.Store(true)
	}
	if !c.synced.Load() {
		now = time.Unix(0, 0) // the order of the first list says nothing about who had an address first
	}
	vmi.CarryOver(c.VMIs.Get(vmi.Key), now)
	return vmi
}

func readVM(object *partial[vmBody]) *model.VM {
	var templateLabels map[string]string
	if object.body != nil {
		templateLabels = object.body.Spec.Template.Metadata.Labels
	}
	object.Namespace = intern(object.Namespace)
	vm := model.NewVM(object, templateLabels)
	vm.Labels = internMap(vm.Labels)
	return vm
}
