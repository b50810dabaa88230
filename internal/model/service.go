// Package model holds the fields of each watched object that kvfleet's decisions depend on. Dropping the
// others keeps the caches small, and a change to one of them, such as a heartbeat, wakes no controller.
package model

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/names"
)

// Service is a tenant's Service, of any type.
type Service struct {
	Key types.NamespacedName
	UID types.UID
	// Twin is the twin's name as derived from the UID, or empty if the UID gives no valid name. A twin
	// that was inherited from another Service has a different name.
	Twin       string
	Generation int64
	Deleting   bool
	// DeletedAt is the deletionTimestamp in seconds, by the tenant's clock.
	DeletedAt    int64
	HasFinalizer bool
	Retention    Retention
	// Conditions has only the conditions that kvfleet writes.
	Conditions []metav1.Condition
	// Balancer is nil unless the type is LoadBalancer.
	Balancer *Balancer
}

// Balancer is the part of a Service that matters only for the type LoadBalancer.
type Balancer struct {
	Class            string
	Local            bool
	Ports            []corev1.ServicePort
	Families         []corev1.IPFamily
	RequireDualStack bool
	Affinity         corev1.ServiceAffinity
	AffinityConfig   *corev1.SessionAffinityConfig
	SourceRanges     []string
	RequestedIP      string
	Selector         string
	// HealthCheckNodePort is where kube-proxy says whether a Node has a pod of a Local Service.
	HealthCheckNodePort int32
	Ingress             []corev1.LoadBalancerIngress
	Annotations         map[string]string
	// TrimmedFor is zero if Annotations is complete. Otherwise it identifies the policy under which
	// twinplan.TrimAnnotations dropped some.
	TrimmedFor uint64
}

// NewService shares memory with s, so the caller must not modify s afterwards.
func NewService(s *corev1.Service) *Service {
	service := &Service{
		Key:          types.NamespacedName{Namespace: s.Namespace, Name: s.Name},
		UID:          s.UID,
		Twin:         names.Twin(s.UID),
		Generation:   s.Generation,
		Deleting:     s.DeletionTimestamp != nil,
		HasFinalizer: slices.Contains(s.Finalizers, names.Finalizer),
		Retention:    newRetention(s.Annotations),
	}
	if service.Deleting {
		service.DeletedAt = s.DeletionTimestamp.Unix()
	}
	for _, c := range s.Status.Conditions {
		if c.Type == names.ReadyCondition || c.Type == names.DegradedCondition {
			service.Conditions = append(service.Conditions, c)
		}
	}
	if s.Spec.Type == corev1.ServiceTypeLoadBalancer {
		service.Balancer = newBalancer(s)
	}
	return service
}

func newBalancer(s *corev1.Service) *Balancer {
	b := &Balancer{
		Class:               ptr.Deref(s.Spec.LoadBalancerClass, ""),
		Local:               s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
		Ports:               s.Spec.Ports,
		Families:            s.Spec.IPFamilies,
		RequireDualStack:    ptr.Deref(s.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyRequireDualStack,
		Affinity:            s.Spec.SessionAffinity,
		AffinityConfig:      s.Spec.SessionAffinityConfig,
		SourceRanges:        s.Spec.LoadBalancerSourceRanges,
		RequestedIP:         s.Spec.LoadBalancerIP,
		Selector:            labels.Set(s.Spec.Selector).String(),
		HealthCheckNodePort: s.Spec.HealthCheckNodePort,
		Ingress:             s.Status.LoadBalancer.Ingress,
	}
	if len(b.SourceRanges) == 0 {
		b.SourceRanges = annotatedSourceRanges(s)
	}
	for key, value := range s.Annotations {
		if key == corev1.LastAppliedConfigAnnotation || key == corev1.AnnotationLoadBalancerSourceRangesKey {
			continue
		}
		if b.Annotations == nil {
			b.Annotations = map[string]string{}
		}
		b.Annotations[key] = value
	}
	return b
}

// annotatedSourceRanges reads the annotation that is the older form of spec.loadBalancerSourceRanges.
// Ignoring it would open the Service to everyone.
func annotatedSourceRanges(s *corev1.Service) (ranges []string) {
	value := s.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]
	for cidr := range strings.FieldsSeq(strings.ReplaceAll(value, ",", " ")) {
		ranges = append(ranges, strings.Clone(cidr)) // a substring would keep the whole value in memory
	}
	return ranges
}

// HasNodePorts reports whether the Service is a LoadBalancer that can be reached from outside.
func (s *Service) HasNodePorts() bool {
	hasNodePort := func(port corev1.ServicePort) bool { return port.NodePort != 0 }
	return s.Balancer != nil && slices.ContainsFunc(s.Balancer.Ports, hasNodePort)
}

// ShareLocally reports whether two infra Services are Local and have an address in common. MetalLB
// allows that only while their selectors are equal, and moves the first one whose selector changes.
func ShareLocally(a, b *corev1.Service) bool {
	const local = corev1.ServiceExternalTrafficPolicyLocal
	if a.Name == b.Name || a.Spec.ExternalTrafficPolicy != local || b.Spec.ExternalTrafficPolicy != local {
		return false
	}
	for _, ofA := range a.Status.LoadBalancer.Ingress {
		for _, ofB := range b.Status.LoadBalancer.Ingress {
			if ofA.IP != "" && ofA.IP == ofB.IP {
				return true
			}
		}
	}
	return false
}
