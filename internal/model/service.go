// Package model keeps, of each watched object, only the fields that kvfleet decides on. That makes
// the caches small, and it makes a change to any other field, such as a heartbeat, no change at all.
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
	// Twin is the name that follows from the UID, or empty if none does. An inherited twin has another.
	Twin       string
	Generation int64
	Deleting   bool
	// DeletedAt is the deletionTimestamp in seconds, by the tenant's clock.
	DeletedAt    int64
	HasFinalizer bool
	Retention    Retention
	// Conditions are kvfleet's own.
	Conditions []metav1.Condition
	// Balancer is nil unless the type is LoadBalancer.
	Balancer *Balancer
}

// Balancer is the part of a Service that only a LoadBalancer has use for.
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
	Annotations      map[string]string
	Ingress          []corev1.LoadBalancerIngress
}

// NewService takes over parts of s, which the caller must not change afterwards.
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
		Class:            ptr.Deref(s.Spec.LoadBalancerClass, ""),
		Local:            s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
		Ports:            s.Spec.Ports,
		Families:         s.Spec.IPFamilies,
		RequireDualStack: ptr.Deref(s.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyRequireDualStack,
		Affinity:         s.Spec.SessionAffinity,
		AffinityConfig:   s.Spec.SessionAffinityConfig,
		SourceRanges:     s.Spec.LoadBalancerSourceRanges,
		RequestedIP:      s.Spec.LoadBalancerIP,
		Selector:         labels.Set(s.Spec.Selector).String(),
		Ingress:          s.Status.LoadBalancer.Ingress,
	}
	for key, value := range s.Annotations {
		switch {
		case key == corev1.LastAppliedConfigAnnotation:
		case key == corev1.AnnotationLoadBalancerSourceRangesKey:
			// The older spelling of the field. To ignore it would open the Service to everyone.
			if len(b.SourceRanges) == 0 {
				for cidr := range strings.FieldsSeq(strings.ReplaceAll(value, ",", " ")) {
					b.SourceRanges = append(b.SourceRanges, strings.Clone(cidr)) // or it would hold on to the whole value
				}
			}
		case b.Annotations == nil:
			b.Annotations = map[string]string{key: value}
		default:
			b.Annotations[key] = value
		}
	}
	return b
}

// HasNodePorts reports whether the Service is a LoadBalancer that can be reached from outside.
func (s *Service) HasNodePorts() bool {
	return s.Balancer != nil && slices.ContainsFunc(s.Balancer.Ports, func(p corev1.ServicePort) bool { return p.NodePort != 0 })
}

// ShareLocally reports whether two infra Services are Local and have an address in common. MetalLB
// allows that only while their selectors are equal, and moves the first one whose selector changes.
func ShareLocally(a, b *corev1.Service) bool {
	const local = corev1.ServiceExternalTrafficPolicyLocal
	return a.Name != b.Name && a.Spec.ExternalTrafficPolicy == local && b.Spec.ExternalTrafficPolicy == local &&
		slices.ContainsFunc(a.Status.LoadBalancer.Ingress, func(own corev1.LoadBalancerIngress) bool {
			return own.IP != "" && slices.ContainsFunc(b.Status.LoadBalancer.Ingress, func(other corev1.LoadBalancerIngress) bool { return other.IP == own.IP })
		})
}
