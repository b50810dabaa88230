package desired

import (
	"maps"
	"slices"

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

// InScope reports whether the Service is a LoadBalancer that policy offers a twin, or that has one from
// an earlier policy: no change of policy releases a twin.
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
	// A Service can take another class by way of another type, which also clears its address.
	return twin.Annotations[names.ClassAnnotation] == service.Balancer.Class ||
		len(service.Balancer.Ingress) > 0 && slices.EqualFunc(service.Balancer.Ingress, twin.Status.LoadBalancer.Ingress, SameIngress)
}

// WantsTwin reports whether the Service is InScope and not being deleted.
func (t Tenant) WantsTwin(service *model.Service) bool {
	return !service.Deleting && t.InScope(service)
}

// OwnsFinalizer reports whether the finalizer on a Service that has no twin is kvfleet's to lift. Every
// other load balancer controller uses the same one.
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

// NoVMs says so if the tenant has no VM or VMI here, and no twin with the mark. Its VMs may be in another
// infra cluster, so it gets no twin and loses no Node.
func (t Tenant) NoVMs() Cause {
	marked := func(twin *corev1.Service) bool { return twin.Labels[names.InstanceLabel] != "" && t.Keeps(twin) }
	if t.Inventory.AnyTwin(marked) || t.HasMachine(t.Policy.VMs.Labels) { // the second may search the whole namespace
		return Cause{}
	}
	return Causef(names.NoVMs, "no VM of the cluster is in this infra cluster, so it gets no load balancer here; if its VMs are here, the operator must correct vms.labels or vms.namespace")
}

// HasMachine reports whether a VM or VMI beside the tenant's twins has the labels.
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

// ServedElsewhere says so if the Service has its address from another load balancer, such as one that
// runs in the tenant. kvfleet writes an address only together with a condition.
func (v View) ServedElsewhere() Cause {
	if v.Twin != nil || len(v.Service.Balancer.Ingress) == 0 || len(v.Service.Conditions) > 0 {
		return Cause{}
	}
	return Causef(names.ServedElsewhere, "the Service has an address from another load balancer, so kvfleet leaves it alone; to change that, clear status.loadBalancer or recreate the Service")
}

// Foreign reports whether the finding says that the Service is another's to serve. Such a Service gets an
// Event, and no finalizer or status.
func (f Cause) Foreign() bool { return f.Reason == names.ServedElsewhere || f.Reason == names.NoVMs }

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

func (t Tenant) OwnedByNeighbour(labels map[string]string) bool {
	return t.NeighbourOwns != nil && t.NeighbourOwns(labels)
}

// KeepsFormerSelector reports whether the twin's selector finds VMs where policy would find none.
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
	return !maps.Equal(have, want) && !v.HasMachine(want) && v.HasTwin() && v.Inventory.AnyMachine(func(labels map[string]string) bool {
		return matches(have, labels) && (matches(v.Policy.VMs.Labels, labels) || !v.OwnedByNeighbour(labels))
	})
}

func FormerEndpoints() Cause {
	return Causef(names.PolicyNotApplied, "the operator's settings for the cluster's VMs would leave the load balancer no endpoint, so it keeps the VMs that it had")
}

// SameIngress allows for ipMode, which one API server fills in and an older one drops.
func SameIngress(a, b corev1.LoadBalancerIngress) bool {
	if a.IPMode == nil || b.IPMode == nil {
		a.IPMode, b.IPMode = nil, nil
	}
	return equality.Semantic.DeepEqual(a, b)
}
