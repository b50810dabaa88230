package remote

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// readService returns what is cached of a Service.
func (c *Connection) readService(object *corev1.Service) *model.Service {
	service := model.NewService(object)
	rules := c.trimRules.Load()
	if rules != nil && service.Balancer != nil {
		twinplan.TrimAnnotations(service.Balancer, rules)
	}
	return service
}

// SetPolicy tells a connection with Options.TrimAnnotations the tenant's present policy. If annotations
// were dropped that the policy may need, the Services are listed again, on the same connection.
func (c *Connection) SetPolicy(rules *policy.Policy) {
	before := c.trimRules.Load()
	if before == nil || before == &rules.Services {
		return
	}
	c.trimRules.Store(&rules.Services)
	if slices.ContainsFunc(c.Services.All(), c.lacksAnnotations) {
		c.serviceReflector.Relist()
	}
}

// serviceChanged catches a Service that was trimmed just before SetPolicy, and stored just after it.
func (c *Connection) serviceChanged(_, service *model.Service) {
	if service != nil && c.lacksAnnotations(service) {
		c.serviceReflector.Relist()
	}
}

func (c *Connection) lacksAnnotations(service *model.Service) bool {
	return twinplan.TrimmedForOtherRules(service.Balancer, c.trimRules.Load())
}
