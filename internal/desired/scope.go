package desired

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// Offers reports whether policy gives new twins to Services of this loadBalancerClass, or of none.
func (t Tenant) Offers(class string) bool {
	_, listed := t.Policy.Services.ForClass(class)
	return listed && t.Policy.Services.Enabled
}

// SameClass reports whether two loadBalancerClasses are equal, or both stand for the tenant's own settings.
func (t Tenant) SameClass(a, b string) bool {
	services := &t.Policy.Services
	isPlain := func(class string) bool {
		_, hasSettings := services.Classes[class]
		return !hasSettings && (class == "" || class == services.TenantClass)
	}
	bothPlain := isPlain(a) && isPlain(b)
	return a == b || bothPlain
}

// InScope reports whether the Service is a LoadBalancer to which policy offers a twin. So is one that has a twin
// from an earlier policy, since no change of policy releases a twin.
func (t Tenant) InScope(service *model.Service) bool {
	if service.Balancer == nil {
		return false
	}
	if t.Offers(service.Balancer.Class) {
		return true
	}
	twin := t.TwinOf(service)
	if twin == nil || !t.Keeps(twin) {
		return false
	}
	return twin.Annotations[names.ClassAnnotation] == service.Balancer.Class || showsAddressOf(service, twin)
}

// WantsTwin reports whether the Service is InScope and not being deleted.
func (t Tenant) WantsTwin(service *model.Service) bool {
	return !service.Deleting && t.InScope(service)
}

// OwnsFinalizer reports whether the finalizer on a Service that has no twin is kvfleet's to remove.
// Every other load balancer controller uses the same finalizer.
func (t Tenant) OwnsFinalizer(service *model.Service) bool {
	switch b := service.Balancer; {
	case len(service.Conditions) > 0:
		return true
	case b == nil:
		return t.Offers("")
	default:
		return t.Offers(b.Class) && len(b.Ingress) == 0
	}
}

// NoVMs returns a Cause if the tenant has no VM or VMI here, and no twin with the mark. Its VMs may be in another
// infra cluster, so it gets no twin and loses no Node.
func (t Tenant) NoVMs() Cause {
	marked := func(twin *corev1.Service) bool { return twin.Labels[names.InstanceLabel] != "" && t.Keeps(twin) }
	// The twins come first because HasMachine may search the whole namespace.
	if t.Inventory.AnyTwin(marked) || t.HasMachine(t.Policy.VMs.Labels) {
		return Cause{}
	}
	return Causef(names.NoVMs, "no VM of the cluster is in this infra cluster, so it gets no load balancer here; "+
		"if its VMs are here, the operator must correct the settings that find them")
}

// HasMachine reports whether a VM or VMI in the tenant's VM namespace has the labels.
func (t Tenant) HasMachine(selector map[string]string) bool {
	return t.Inventory.AnyMachine(func(labels map[string]string) bool { return matches(selector, labels) })
}

func matches(selector, labels map[string]string) bool {
	for name, want := range selector {
		if got, found := labels[name]; !found || got != want {
			return false
		}
	}
	return true
}

// ServedElsewhere returns a Cause if the Service has its address from another load balancer, such as one that
// runs in the tenant. kvfleet writes an address only together with a condition.
func (v View) ServedElsewhere() Cause {
	if v.Twin != nil || len(v.Service.Balancer.Ingress) == 0 || len(v.Service.Conditions) > 0 {
		return Cause{}
	}
	return Causef(names.ServedElsewhere, "the Service has an address from another load balancer, so kvfleet "+
		"leaves it alone; to change that, clear status.loadBalancer or recreate the Service")
}

// Foreign reports whether the cause says that the Service is another's to serve. Such a Service gets an
// Event, and no finalizer or status.
func (c Cause) Foreign() bool { return c.Reason == names.ServedElsewhere || c.Reason == names.NoVMs }

// Rules returns the settings for the class of the view's Service.
func (v View) Rules() *policy.Services {
	settings, _ := v.Policy.Services.ForClass(v.Service.Balancer.Class)
	return settings
}

// ClassRemoved reports whether the twin was made for a class that policy no longer has.
func (v View) ClassRemoved() bool {
	class := v.Service.Balancer.Class
	_, listed := v.Policy.Services.ForClass(class)
	return class != "" && !listed && v.Twin != nil && !v.Adopting()
}

// OwnedByNeighbour reports whether a VM with these labels belongs to another tenant of the namespace.
func (t Tenant) OwnedByNeighbour(labels map[string]string) bool {
	return t.NeighbourOwns != nil && t.NeighbourOwns(labels)
}

// KeepsFormerSelector reports whether the twin keeps the selector from an earlier policy, because that selector
// finds VMs and the present policy finds none.
func (v View) KeepsFormerSelector() bool {
	if !v.Twins || v.Twin == nil || len(v.Twin.Spec.Selector) == 0 {
		return false
	}
	have, want := v.Twin.Spec.Selector, v.Policy.VMs.Labels
	switch v.WantedBackends() {
	case policy.External:
		return false
	case policy.BySelector:
		want = v.WorkerSelector()
	}
	if maps.Equal(have, want) || v.HasMachine(want) || !v.HasTwin() {
		return false
	}
	return v.Inventory.AnyMachine(func(labels map[string]string) bool {
		if !matches(have, labels) {
			return false
		}
		return matches(v.Policy.VMs.Labels, labels) || !v.OwnedByNeighbour(labels)
	})
}

// FormerEndpoints tells a Service that its twin keeps the VMs that an earlier policy chose.
func FormerEndpoints() Cause {
	return Causef(names.PolicyNotApplied, "the operator's settings for the cluster's VMs would leave the load "+
		"balancer no endpoint, so it keeps the VMs that it had")
}

// SameIngress compares two addresses. It ignores an ipMode that only one has, since older API servers drop it.
func SameIngress(a, b corev1.LoadBalancerIngress) bool {
	if a.IPMode == nil || b.IPMode == nil {
		a.IPMode, b.IPMode = nil, nil
	}
	return equality.Semantic.DeepEqual(a, b)
}
