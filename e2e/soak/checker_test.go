package soak

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// The rules that hold at every moment.
const (
	foreignVM   = "traffic for a VM that is not the tenant's"
	wrongHost   = "a host with an address that was never there"
	liveRelease = "release of a live Service's twin"
	madeTwice   = "twin made twice"
	noService   = "twin of no Service"

	twoServices   = "one twin for two Services"
	changedTenant = "an address that changed tenant"
	earlyRelease  = "release of an address before retainFor had passed"
	notReturned   = "an address that did not return to its Service"
)

type violation struct {
	rule, detail string
}

func (v violation) String() string { return v.rule + ": " + v.detail }

// checker replays a history. It goes by what the soak wrote: a twin's tenant is that of the Service
// whose UID named it, whatever kvfleet's labels say.
// A tenant's name is also the namespace of its Services, and no address is ever used twice.
type checker struct {
	history
	// services are all that the tenants ever had, by the name that follows from their UID.
	services map[string]*corev1.Service
	// anchors are the Clusters, Secrets and VMIs that keep a tenant from being offboarded.
	anchors map[string]sets.Set[types.UID]
	// owners are the tenants, by the addresses and names that their VMIs and launchers have had.
	owners map[string]string
	// hosts are those on which a launcher has had an address.
	hosts map[string]sets.Set[string]
	// twins are those made since the last restore, or brought back by it.
	twins map[string]twinState
	// shownTo has the tenant whose Services have shown an address.
	shownTo map[string]string

	violations []violation
}

func judge(h history) []violation {
	c := &checker{
		history:  h,
		services: map[string]*corev1.Service{},
		anchors:  map[string]sets.Set[types.UID]{},
		owners:   map[string]string{},
		hosts:    map[string]sets.Set[string]{},
		twins:    map[string]twinState{},
		shownTo:  map[string]string{},
	}
	for _, v := range h.tenants {
		service := v.object.(*corev1.Service)
		c.services[nameFromUID(service.UID)] = service
	}
	c.checkAddresses()
	for i, v := range h.infra {
		if i > 0 && v.era != h.infra[i-1].era {
			clear(c.twins)
		}
		if v.object.GetNamespace() != metav1.NamespaceDefault { // which has the API server's own Service
			c.replay(v)
		}
	}
	c.checkReturns()
	return c.violations
}

func (c *checker) replay(v version) {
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
	case *corev1.Pod:
		owner := object.Labels[lab.ClusterNameLabel]
		c.owners[object.Name] = owner
		for _, address := range object.Status.PodIPs {
			c.owners[address.IP] = owner
			insert(c.hosts, address.IP, object.Spec.NodeName)
		}
	case *discoveryv1.EndpointSlice:
		c.checkSlice(object, v)
	case *corev1.Service:
		c.checkTwin(object, v)
	}
}

func insert[E comparable](into map[string]sets.Set[E], key string, element E) {
	if into[key] == nil {
		into[key] = sets.New[E]()
	}
	into[key].Insert(element)
}

func (c *checker) anchor(tenant string, v version) {
	if insert(c.anchors, tenant, v.object.GetUID()); v.deleted {
		c.anchors[tenant].Delete(v.object.GetUID())
	}
}

// wants says whether the Service had to have a twin at a moment.
func (c *checker) wants(service *corev1.Service, at moment) bool {
	until, retired := c.retired[service.UID]
	return (!retired || at.compare(until.moment) <= 0) && len(c.anchors[service.Namespace]) > 0
}

func (c *checker) checkSlice(slice *discoveryv1.EndpointSlice, v version) {
	service := c.services[slice.Labels[discoveryv1.LabelServiceName]]
	if service == nil {
		c.report(noService, v, "no Service has the UID in its label")
		return
	}
	for _, endpoint := range slice.Endpoints {
		claims := endpoint.Addresses
		if endpoint.TargetRef != nil {
			claims = append([]string{endpoint.TargetRef.Name}, claims...)
		}
		for _, claim := range claims {
			hosts, host := c.hosts[claim], ptr.Deref(endpoint.NodeName, "")
			if owner := c.owners[claim]; owner != service.Namespace {
				c.report(foreignVM, v, "a Service of %s leads to %s of %q", service.Namespace, claim, owner)
			} else if hosts != nil && !hosts.Has(host) {
				c.report(wrongHost, v, "%s is said to be on %s, and was only on %v", claim, host, sets.List(hosts))
			}
		}
	}
}

func (c *checker) report(rule string, v version, format string, args ...any) {
	where := fmt.Sprintf(
		"%s/%s at revision %d after %d restores: ",
		v.object.GetNamespace(),
		v.object.GetName(),
		v.revision,
		v.era,
	)
	c.violations = append(c.violations, violation{rule, where + fmt.Sprintf(format, args...)})
}
