package soak

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// The rules that hold at every moment.
const (
	foreignVM   = "traffic for a VM that is not the tenant's"
	liveRelease = "release of a live Service's twin"
	madeTwice   = "twin made twice"
	noService   = "twin of no Service"
)

type violation struct {
	rule, detail string
}

func (v violation) String() string { return v.rule + ": " + v.detail }

// checker replays a history. It goes by what the soak wrote and trusts no label of kvfleet's.
// A tenant's name is also the namespace of its Services, and no address is ever used twice.
type checker struct {
	// services are the tenants' Services, by the name of their twin.
	services map[string]version
	// anchors are the Clusters, Secrets and VMIs that keep a tenant from being offboarded.
	anchors map[string]map[types.UID]bool
	// owners are the tenants, by the addresses and names that their VMIs have had.
	owners map[string]string
	twins  map[string]types.UID

	violations []violation
}

func judge(history []version) []violation {
	c := &checker{
		services: map[string]version{}, anchors: map[string]map[types.UID]bool{}, owners: map[string]string{}, twins: map[string]types.UID{},
	}
	for _, v := range history {
		switch object := v.object.(type) {
		case *clusterv1.Cluster:
			c.anchor(object.Name, v)
		case *corev1.Secret:
			if object.Labels[lab.KubeconfigLabel] == "true" {
				c.anchor(object.Name, v)
			}
		case *lab.VMI:
			owner := object.Labels[lab.ClusterNameLabel]
			c.anchor(owner, v)
			c.owners[object.Name] = owner
			for _, address := range object.Status.Interfaces[0].IPs {
				c.owners[address] = owner
			}
		case *discoveryv1.EndpointSlice:
			c.checkSlice(object, v)
		case *corev1.Service:
			if v.inTenant {
				c.services[(&lab.Service{Service: object}).TwinName()] = v
			} else {
				c.checkTwin(object, v)
			}
		}
	}
	return c.violations
}

func (c *checker) anchor(tenant string, v version) {
	if c.anchors[tenant] == nil {
		c.anchors[tenant] = map[types.UID]bool{}
	}
	if c.anchors[tenant][v.object.GetUID()] = true; v.deleted {
		delete(c.anchors[tenant], v.object.GetUID())
	}
}

func (c *checker) checkTwin(twin *corev1.Service, v version) {
	origin, known := c.services[twin.Name]
	if !known {
		c.report(noService, v, "no Service has its UID")
		return
	}
	service := origin.object.(*corev1.Service)
	tenant := service.Namespace
	if first, seen := c.twins[twin.Name]; seen && first != twin.UID {
		c.report(madeTwice, v, "%s/%s had the twin %s before", tenant, service.Name, first)
	}
	c.twins[twin.Name] = twin.UID
	if len(twin.Spec.Selector) > 0 && twin.Spec.Selector[lab.ClusterNameLabel] != tenant {
		c.report(foreignVM, v, "a Service of %s selects %v", tenant, twin.Spec.Selector)
	}
	wanted := !origin.deleted && service.DeletionTimestamp == nil && service.Spec.Type == corev1.ServiceTypeLoadBalancer
	if released := v.deleted || twin.Spec.Type != corev1.ServiceTypeLoadBalancer; released && wanted && len(c.anchors[tenant]) > 0 {
		c.report(liveRelease, v, "%s/%s still wants it", tenant, service.Name)
	}
}

func (c *checker) checkSlice(slice *discoveryv1.EndpointSlice, v version) {
	origin, known := c.services[slice.Labels[discoveryv1.LabelServiceName]]
	if !known {
		c.report(noService, v, "no Service has the UID in its label")
		return
	}
	for _, endpoint := range slice.Endpoints {
		claims := endpoint.Addresses
		if endpoint.TargetRef != nil {
			claims = append([]string{endpoint.TargetRef.Name}, claims...)
		}
		for _, claim := range claims {
			if tenant := origin.object.GetNamespace(); c.owners[claim] != tenant {
				c.report(foreignVM, v, "a Service of %s leads to %s of %q", tenant, claim, c.owners[claim])
			}
		}
	}
}

func (c *checker) report(rule string, v version, format string, args ...any) {
	where := fmt.Sprintf("%s/%s at revision %d: ", v.object.GetNamespace(), v.object.GetName(), v.revision)
	c.violations = append(c.violations, violation{rule, where + fmt.Sprintf(format, args...)})
}
