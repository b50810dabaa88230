// Package names holds every label, annotation and name that kvfleet stores or recognises. Later
// releases must go on reading all of them.
package names

import (
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// The three labels that make an infra Service a twin. They are cloud-provider-kubevirt's, so that
// either controller can take over from the other.
const (
	ClusterLabel          = "cluster.x-k8s.io/cluster-name"
	ServiceNameLabel      = "cluster.x-k8s.io/tenant-service-name"
	ServiceNamespaceLabel = "cluster.x-k8s.io/tenant-service-namespace"
)

// Prefix starts every key of kvfleet's own.
const Prefix = "kvfleet.io/"

// InstanceLabel is the mark: it names the installation that keeps a twin, a slice or a Lease.
const InstanceLabel = Prefix + "instance"

// Annotations on a twin.
const (
	// TenantAnnotation and FoundByAnnotation say which Cluster or Secret must be gone for offboarding.
	TenantAnnotation  = Prefix + "tenant"
	FoundByAnnotation = Prefix + "found-by"
	// OwnAnnotations and OwnLabels list the keys that kvfleet set, and so may remove.
	OwnAnnotations = Prefix + "annotations"
	OwnLabels      = Prefix + "labels"
	// AddressRequest and SharingRequest are digests of what the tenant last asked for. They tell
	// a tenant's edit, which may move an address, from a change of policy, which must not.
	AddressRequest = Prefix + "address-request"
	SharingRequest = Prefix + "sharing-request"
	// AddressRequestedAt is when the tenant last asked to move a served twin to another address.
	AddressRequestedAt = Prefix + "address-requested-at"
	// ClassAnnotation is the loadBalancerClass of the tenant's Service, if it has one.
	ClassAnnotation = Prefix + "class"
	// HadSelector is on a Local twin that had a selector when it was adopted.
	HadSelector = Prefix + "had-selector"
)

// Annotations on a slice.
const (
	// WarmingAnnotation lists the VMs that are warming up, each as NAME=START.
	WarmingAnnotation = Prefix + "warming"
	// VMsAnnotation holds the policy's vms settings by which the endpoints were chosen, unless they
	// are the defaults. It tells a change of policy from a change of a VM.
	VMsAnnotation = Prefix + "vms"
)

// TakeoverAnnotation goes on a Cluster or Secret, with the value OptIn or HandBack.
const (
	TakeoverAnnotation = Prefix + "takeover"
	OptIn              = "true"
	HandBack           = "handback"
)

// Values of the label endpointslice.kubernetes.io/managed-by.
const (
	SliceManager     = "kvfleet.io"
	KCCMSliceManager = "kubevirt-eps-controller"
	SelectorManager  = "endpointslice-controller.k8s.io"
	MirrorManager    = "endpointslicemirroring-controller.k8s.io"
)

// What a tenant Service carries.
const (
	Finalizer         = "service.kubernetes.io/load-balancer-cleanup"
	ReadyCondition    = Prefix + "Ready"
	DegradedCondition = Prefix + "Degraded"
)

// What a tenant Node carries.
const (
	ProviderIDPrefix     = "kubevirt://"
	InstanceIDLabel      = "node.kubernetes.io/instance-id"
	ProvidedIPAnnotation = "alpha.kubernetes.io/provided-node-ip"
	UninitializedTaint   = "node.cloudprovider.kubernetes.io/uninitialized"
	ShutdownTaint        = "node.cloudprovider.kubernetes.io/shutdown"
	AutoscalerTaint      = "ToBeDeletedByClusterAutoscaler"
)

// VMAnnotation is on a tenant Node that kvfleet has matched to a VM. Only such a Node is ever deleted.
const VMAnnotation = Prefix + "vm"

// KCCMLease is the Lease that a cloud controller manager holds in its tenant.
var KCCMLease = types.NamespacedName{Namespace: "kube-system", Name: "cloud-controller-manager"}

const twinLength = 32

var twinPattern = regexp.MustCompile(`^a[0-9a-f]{31}`)

// Twin returns the first name of the twin of the tenant Service with this UID. A tenant can forge UIDs:
// for one that no API server would make, the name is empty.
func Twin(uid types.UID) string {
	return strings.Clone(TwinPrefix("a" + strings.ReplaceAll(string(uid), "-", ""))) // a forged UID may be long
}

// TwinPrefix returns the twin name that name starts with, if any.
func TwinPrefix(name string) string {
	if !twinPattern.MatchString(name) {
		return ""
	}
	return name[:twinLength]
}

// Origin says whose twin an infra Service is.
type Origin struct {
	// InfraID is how infra objects name the tenant: by the namespace of its VMs, and its name.
	InfraID tenant.ID
	Service types.NamespacedName
}

// OriginOf reads the three labels. isTwin is false if one of them is missing, or if the twin is parked.
// A twin with OutlivesTenantAnnotation needs no ClusterLabel.
func OriginOf(service *corev1.Service) (origin Origin, isTwin bool) {
	labels := service.Labels
	origin = Origin{
		InfraID: tenant.ID{Namespace: service.Namespace, Name: labels[ClusterLabel]},
		Service: types.NamespacedName{Namespace: labels[ServiceNamespaceLabel], Name: labels[ServiceNameLabel]},
	}
	if origin.InfraID.Name == "" && Stored(service, OutlivesTenantAnnotation) != "" {
		_, origin.InfraID.Name, _ = strings.Cut(service.Annotations[TenantAnnotation], "/")
	}
	complete := origin.InfraID.Name != "" && origin.Service.Namespace != "" && origin.Service.Name != ""
	return origin, complete && !IsParked(service)
}

// TenantOf returns the tenant that a twin was made for. Without the mark, its annotations may be
// the tenant's own, and are not believed.
func TenantOf(twin *corev1.Service) (tenant.ID, error) {
	if madeFor := Stored(twin, TenantAnnotation); madeFor != "" {
		return tenant.ParseID(madeFor)
	}
	origin, _ := OriginOf(twin)
	return tenant.ParseID(origin.InfraID.String())
}

// Labels returns the three labels and the mark.
func (o Origin) Labels(instance string) map[string]string {
	return map[string]string{
		ClusterLabel:          o.InfraID.Name,
		ServiceNamespaceLabel: o.Service.Namespace,
		ServiceNameLabel:      o.Service.Name,
		InstanceLabel:         instance,
	}
}
