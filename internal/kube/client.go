// Package kube makes the API clients.
package kube

import (
	"net/http"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// Target says which kind of cluster a request goes to.
type Target string

// The management cluster counts as infra.
const (
	Infra  Target = "infra"
	Tenant Target = "tenant"
)

// The kinds that are read as metadata or unstructured.
var (
	SecretKind       = corev1.SchemeGroupVersion.WithKind("Secret")
	NodeKind         = corev1.SchemeGroupVersion.WithKind("Node")
	EndpointsKind    = corev1.SchemeGroupVersion.WithKind("Endpoints")
	VMIKind          = kubevirtv1.VirtualMachineInstanceGroupVersionKind
	TenantPolicyKind = v1alpha1.GroupVersion.WithKind("TenantPolicy")
	TenantReportKind = v1alpha1.GroupVersion.WithKind("TenantReport")
	VMKind           = VMIKind.GroupVersion().WithKind("VirtualMachine")
)

// MachineKinds are Cluster API's Machine in each version that kvfleet reads, the preferred one first.
var MachineKinds = []schema.GroupVersionKind{
	clusterv1.GroupVersion.WithKind("Machine"),
	{Group: clusterv1.GroupVersion.Group, Version: "v1beta1", Kind: "Machine"},
}

// The address pools of the allocators. Cilium's have two versions, of which the preferred one is first.
var (
	CiliumPoolKinds = []schema.GroupVersionKind{
		{Group: "cilium.io", Version: "v2", Kind: "CiliumLoadBalancerIPPool"},
		{Group: "cilium.io", Version: "v2alpha1", Kind: "CiliumLoadBalancerIPPool"},
	}
	MetalLBPoolKind = schema.GroupVersionKind{Group: "metallb.io", Version: "v1beta1", Kind: "IPAddressPool"}
)

// Scheme is client-go's, in a copy to which kvfleet can add types of its own for KubeVirt's kinds.
var Scheme = newScheme()

func newScheme() *runtime.Scheme {
	own := runtime.NewScheme()
	utilruntime.Must(scheme.AddToScheme(own))
	own.AddKnownTypes(v1alpha1.GroupVersion, &v1alpha1.TenantReport{})
	metav1.AddToGroupVersion(own, v1alpha1.GroupVersion)
	return own
}

// Mapper knows every kind that kvfleet uses, so that no client ever runs discovery.
var Mapper = newMapper()

func newMapper() meta.RESTMapper {
	core := corev1.SchemeGroupVersion
	namespaced := []schema.GroupVersionKind{
		SecretKind, EndpointsKind, VMIKind, VMKind, TenantPolicyKind, TenantReportKind, MetalLBPoolKind,
		core.WithKind("Service"), core.WithKind("Pod"), core.WithKind("Event"),
		discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), coordinationv1.SchemeGroupVersion.WithKind("Lease"),
	}
	for _, machine := range MachineKinds {
		namespaced = append(namespaced, machine, machine.GroupVersion().WithKind(clusterv1.ClusterKind))
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	clusterScoped := []schema.GroupVersionKind{NodeKind, networkingv1.SchemeGroupVersion.WithKind("ServiceCIDR")}
	for _, kind := range append(clusterScoped, CiliumPoolKinds...) {
		mapper.Add(kind, meta.RESTScopeRoot)
	}
	for _, kind := range namespaced {
		mapper.Add(kind, meta.RESTScopeNamespace)
	}
	return mapper
}

// MetadataList returns an empty list that is filled with metadata only.
func MetadataList(kind schema.GroupVersionKind) *metav1.PartialObjectMetadataList {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	return list
}

// UnstructuredList is for custom resources. In a typed list, one object that does not decode would
// fail the list for every tenant.
func UnstructuredList(kind schema.GroupVersionKind) *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	return list
}

// NewClient returns a client of the infra or management cluster. It has no rate limit of its own:
// the queues pace each tenant, and one shared limit would let one tenant use up everybody's.
func NewClient(config *rest.Config) (client.WithWatch, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.WarningHandlerWithContext = rest.NoWarnings{}
	pingSoon(config)
	config.Wrap(Fence)
	config.Wrap(ReportRetryAfter)
	return client.NewWithWatch(config, client.Options{Scheme: Scheme, Mapper: Mapper})
}

// RoundTripper makes a function an http.RoundTripper.
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip calls the function.
func (f RoundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// Resource returns the plural of a kind, for logs and metrics.
func Resource(kind string) string {
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: kind})
	return plural.Resource
}
