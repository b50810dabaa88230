//go:build linux && traffic

package traffic

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

// comparison sends the same requests to a Service that kvfleet serves, and to an infra Service that
// selects the tenant's launchers, as cloud-provider-kubevirt's does by default.
type comparison struct {
	site          *site
	web, selector *frontend

	toWeb, toSelector *network.Stream
}

// compare adds the selector Service, and waits until the pods answer through it.
func (s *site) compare(web *frontend, pods ...*pod) *comparison {
	s.t.Helper()
	selector, _ := s.addInfraService(web, web.service.Tenant.SelectWorkers, func(*corev1.Service) {})
	s.Eventually(selector.isAnsweredBy(pods...))
	return &comparison{site: s, web: web, selector: selector}
}

// addInfraService makes an infra Service that kvfleet does not manage, with web's ports and policy.
// Once it exists, addEndpoints is called. It is announced by the same host as web: MetalLB elects
// a host by the address, so this tries one address after another.
func (s *site) addInfraService(web *frontend, edit, addEndpoints func(*corev1.Service)) (*frontend, *corev1.Service) {
	s.t.Helper()
	const attempts = 16
	announcer := web.announcer()
	for range attempts {
		service := infraServiceFor(web.service, s.Lab.Unique("unmanaged"))
		edit(service)
		s.Create(s.Lab.Infra, service)
		addEndpoints(service)
		s.Eventually(lab.Has(s.Lab.Infra, service.Namespace, service.Name, func(stored *corev1.Service) error {
			service = stored
			return lab.Equal("addresses of "+stored.Name, len(lab.Addresses(stored)), 1)
		}))
		time.Sleep(settle / 3) // until both speakers know the endpoints
		if f := s.frontendOf(web.service, service); f.announcer() == announcer {
			return f, service
		}
	}
	s.t.Fatalf("%s announces none of %d addresses", announcer, attempts)
	return nil, nil
}

func infraServiceFor(tenantService *lab.Service, name string) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: tenantService.Tenant.VMNamespace, Name: name},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: tenantService.Spec.ExternalTrafficPolicy,
		},
	}
	for _, port := range tenantService.Spec.Ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name: port.Name, Protocol: port.Protocol, Port: port.Port, TargetPort: intstr.FromInt32(port.NodePort),
		})
	}
	return service
}

// start begins steady requests to both Services.
func (c *comparison) start() { c.toWeb, c.toSelector = c.web.stream(), c.selector.stream() }

// stop ends the requests, prints what each Service lost during the event, and returns their results.
func (c *comparison) stop(event string) (web, selector []network.Result) {
	c.site.t.Helper()
	c.toSelector.Abandon()
	web, selector = c.toWeb.Stop(), c.toSelector.Stop()
	c.site.figure("%s, with kvfleet:    %s", event, losses(web))
	c.site.figure("%s, with a selector: %s", event, losses(selector))
	return web, selector
}

// recovers waits until the pods answer all requests through kvfleet's Service. It then prints the
// losses, and requires that only the selector Service went on losing requests.
func (c *comparison) recovers(event string, pods ...*pod) {
	s := c.site
	s.t.Helper()
	s.Eventually(c.web.reaches(pods...))
	recovered := time.Now()
	time.Sleep(settle)
	c.stop(event)
	s.Must(c.web.verify(c.toWeb.Since(recovered), pods...))
	c.mustHaveLost(c.toSelector.Since(recovered))
}

// losesNone prints the losses, and requires that only the selector Service had any.
func (c *comparison) losesNone(event string, pods ...*pod) {
	c.site.t.Helper()
	web, selector := c.stop(event)
	c.site.Must(c.web.verify(web, pods...))
	c.mustHaveLost(selector)
}

func (c *comparison) mustHaveLost(selector []network.Result) {
	c.site.t.Helper()
	if failures(selector) == 0 {
		c.site.t.Error("the selector Service lost nothing either, so the scenario proves nothing")
	}
}

// timeUntil waits for a check, and returns when it first held. It polls more often than Eventually.
func (s *site) timeUntil(check lab.Check) time.Time {
	s.t.Helper()
	deadline := time.Now().Add(lab.Patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			s.t.Fatalf("not within %v: %v", lab.Patience, err)
		}
		time.Sleep(25 * time.Millisecond)
	}
	return time.Now()
}
