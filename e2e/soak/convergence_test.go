package soak

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const finalizer = "service.kubernetes.io/load-balancer-cleanup"

// settle waits until the clusters hold exactly what the world asks for, and the further checks hold.
func (w *world) settle(limit time.Duration, further ...lab.Check) error {
	var checks []lab.Check
	for _, t := range w.tenants {
		for _, s := range t.services {
			checks = append(checks, about(s, lab.All(t.findsOneTwin(s), s.isServed)))
		}
		for _, s := range t.retired {
			checks = append(checks, about(s, s.isLetGo))
		}
	}
	checks = slices.Concat(checks, []lab.Check{w.hasNoLeftovers}, further)
	// Waiting for each in turn first spares the servers most of the reads.
	deadline := time.Now().Add(limit)
	for _, check := range append(checks, lab.All(checks...)) {
		if err := lab.Poll(w.Context(), time.Until(deadline), check); err != nil {
			return err
		}
	}
	return nil
}

func about(s *service, check lab.Check) lab.Check {
	return func() error {
		if err := check(); err != nil {
			return fmt.Errorf("%s, twin %s: %w", s.Tenant.ID(), s.TwinName(), err)
		}
		return nil
	}
}

// findsOneTwin holds when the Service has exactly one twin, and sets withTwin for the later checks.
func (t *tenant) findsOneTwin(s *service) lab.Check {
	return func() error {
		var twins corev1.ServiceList
		if err := t.Fleet.Lab.Infra.List(
			t.Fleet.Context(),
			&twins,
			client.InNamespace(t.Namespace),
			client.MatchingLabels(s.TwinLabels()),
		); err != nil {
			return err
		}
		own := slices.DeleteFunc(
			twins.Items,
			func(twin corev1.Service) bool { return ownerOf(&twin) != nameFromUID(s.UID) },
		)
		if len(own) != 1 {
			return fmt.Errorf("%s has %d twins", s.Name, len(own))
		}
		for _, origin := range append([]*service{s}, t.retired...) {
			if nameFromUID(origin.UID) == own[0].Name {
				s.withTwin = s.Inherits(origin.Service)
				return nil
			}
		}
		return fmt.Errorf("no Service of the tenant has the UID in %s", own[0].Name)
	}
}

func (s *service) isLocal() bool {
	return s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

func (s *service) hasSelector() bool { return s.bySelector && !s.isLocal() }

func (s *service) isServed() error {
	routes := lab.All() // a selector's are Kubernetes' business
	switch {
	case s.isLocal():
		routes = s.withTwin.RoutesAre(s.existing(s.ready), s.existing(s.draining))
	case !s.hasSelector():
		routes = s.withTwin.RoutesTo(s.Tenant.VMs...)
	}
	return lab.All(
		s.withTwin.TwinHas(s.mirrors),
		routes,
		s.withTwin.HasAddress,
		s.HasCondition("kvfleet.io/Ready", "Served"),
		s.Has(func(stored *corev1.Service) error {
			return lab.Equal("finalizers", stored.Finalizers, []string{finalizer})
		}),
	)()
}

func (s *service) existing(vms []*lab.VM) []*lab.VM {
	return slices.DeleteFunc(slices.Clone(vms), func(vm *lab.VM) bool { return !slices.Contains(s.Tenant.VMs, vm) })
}

func (s *service) mirrors(twin *corev1.Service) error {
	var ports, wantPorts []string
	for _, port := range twin.Spec.Ports {
		ports = append(ports, fmt.Sprint(port.Name, port.Protocol, port.Port, port.TargetPort.IntVal))
	}
	for _, port := range s.Spec.Ports {
		wantPorts = append(wantPorts, fmt.Sprint(port.Name, port.Protocol, port.Port, port.NodePort))
	}
	var selector map[string]string
	if s.hasSelector() {
		selector = map[string]string{lab.ClusterNameLabel: s.Tenant.Name, "cluster.x-k8s.io/role": "worker"}
	}
	labels := s.TwinLabels()
	labels["kvfleet.io/instance"] = s.Tenant.Fleet.Instance
	return errors.Join(
		lab.Equal("labels", twin.Labels, labels),
		lab.Equal("ports", ports, wantPorts),
		lab.Equal("selector", twin.Spec.Selector, selector),
		lab.Equal("policy", twin.Spec.ExternalTrafficPolicy, s.Spec.ExternalTrafficPolicy),
		lab.Equal("families", twin.Spec.IPFamilies, s.Spec.IPFamilies),
		lab.Equal("affinity", twin.Spec.SessionAffinity, s.Spec.SessionAffinity),
		lab.Equal("source ranges", twin.Spec.LoadBalancerSourceRanges, s.Spec.LoadBalancerSourceRanges),
	)
}

func (s *service) isLetGo() error {
	stored, err := s.Get()
	if err != nil || stored.UID != s.UID {
		return client.IgnoreNotFound(err)
	}
	return errors.Join(
		lab.Equal("finalizers", stored.Finalizers, nil),
		lab.Equal("addresses", lab.Addresses(stored), nil),
	)
}

// hasNoLeftovers holds when each Service and slice in the infra namespaces belongs to a live Service,
// but for the twins that are parked for good for a tenant that is still there.
func (w *world) hasNoLeftovers() error {
	managers := map[string]string{} // of the slices, by twin
	keeps := map[string]bool{}      // by tenant
	for _, t := range w.tenants {
		keeps[t.ID()] = w.retainFor[t.Namespace] == forever
		for _, s := range t.services {
			manager := "kvfleet.io"
			if s.hasSelector() {
				manager = "endpointslice-controller.k8s.io"
			}
			managers[t.Namespace+"/"+s.withTwin.TwinName()] = manager
		}
	}
	for _, namespace := range w.Namespaces() {
		var twins corev1.ServiceList
		var found discoveryv1.EndpointSliceList
		in := client.InNamespace(namespace)
		if err := cmp.Or(
			w.Lab.Infra.List(w.Context(), &twins, in),
			w.Lab.Infra.List(w.Context(), &found, in),
		); err != nil {
			return err
		}
		for _, twin := range twins.Items {
			parked := isParked(&twin) && keeps[twin.Annotations[tenantAnnotation]] && len(twin.Spec.Selector) == 0
			if managers[namespace+"/"+twin.Name] == "" && !parked {
				return fmt.Errorf("leftover twin %s/%s with the labels %v", namespace, twin.Name, twin.Labels)
			}
		}
		for _, slice := range found.Items {
			if want := managers[namespace+"/"+slice.Labels[discoveryv1.LabelServiceName]]; want == "" ||
				slice.Labels[discoveryv1.LabelManagedBy] != want {
				return fmt.Errorf("leftover slice %s/%s with the labels %v", namespace, slice.Name, slice.Labels)
			}
		}
	}
	return nil
}
