package soak

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	parkedLabel      = "kvfleet.io/parked"
	tenantAnnotation = "kvfleet.io/tenant"
	// heirAnnotation has the UID of the Service that has inherited a twin.
	heirAnnotation = "kvfleet.io/service-uid"
)

func isParked(twin *corev1.Service) bool { return twin.Labels[parkedLabel] == "true" }

// nameFromUID returns the name that a twin made for the Service has.
func nameFromUID(uid types.UID) string {
	service := &lab.Service{Service: &corev1.Service{}}
	service.UID = uid
	return service.TwinName()
}

// ownerOf identifies the Service that a twin serves, or served last, by the name from its UID.
func ownerOf(twin *corev1.Service) string {
	if heir := twin.Annotations[heirAnnotation]; heir != "" {
		return nameFromUID(types.UID(heir))
	}
	return twin.Name
}

// twinState is the last version of a twin.
type twinState struct {
	*corev1.Service
	// owner is the Service that it serves, or served before it was parked.
	owner *corev1.Service
	gone  bool
}

func (t twinState) serves(service *corev1.Service) bool {
	return !t.gone && !isParked(t.Service) && t.Spec.Type == corev1.ServiceTypeLoadBalancer &&
		t.owner.UID == service.UID
}

func (c *checker) checkTwin(twin *corev1.Service, v version) {
	origin := c.services[twin.Name]
	before, seen := c.twins[twin.Name]
	now := twinState{Service: twin, owner: c.services[ownerOf(twin)], gone: v.deleted}
	if seen && isParked(twin) {
		now.owner = before.owner
	}
	if origin == nil || now.owner == nil {
		c.report(noService, v, "no Service has its UID")
		return
	}
	c.twins[twin.Name] = now

	tenant := origin.Namespace
	if len(twin.Spec.Selector) > 0 && twin.Spec.Selector[lab.ClusterNameLabel] != tenant {
		c.report(foreignVM, v, "a Service of %s selects %v", tenant, twin.Spec.Selector)
	}
	if now.owner.Namespace != tenant ||
		isParked(twin) && twin.Annotations[tenantAnnotation] != twin.Namespace+"/"+tenant {
		c.report(
			changedTenant,
			v,
			"the twin of %s serves %s, and is marked for %q",
			tenant,
			now.owner.Namespace,
			twin.Annotations[tenantAnnotation],
		)
	}
	// A late write may make a twin for a Service that has inherited another, or is retired by then.
	if !seen || c.hasAnotherTwin(before.owner, twin.Name) {
		return
	}
	owner, wanted := before.owner, c.wants(before.owner, v.moment)
	switch {
	case wanted && before.UID != twin.UID:
		c.report(madeTwice, v, "%s/%s had the twin %s before", tenant, owner.Name, before.UID)
	case wanted && before.serves(owner) && !now.serves(owner):
		c.report(liveRelease, v, "%s/%s still wants it", tenant, owner.Name)
	case !wanted && v.deleted && c.wasShown(twin) && len(c.anchors[tenant]) > 0:
		// The time on a twin has whole seconds.
		if due := c.retired[owner.UID].time.Add(c.retainFor[twin.Namespace] - time.Second); v.seen.Before(due) {
			c.report(earlyRelease, v, "%v was to be kept for %v more", lab.Addresses(twin), due.Sub(v.seen))
		}
	}
}

func (c *checker) hasAnotherTwin(service *corev1.Service, than string) bool {
	for name, twin := range c.twins {
		if name != than && !twin.gone && twin.owner.UID == service.UID {
			return true
		}
	}
	return false
}

// wasShown says whether a Service of a tenant ever showed the twin's address.
func (c *checker) wasShown(twin *corev1.Service) bool {
	return slices.ContainsFunc(lab.Addresses(twin), func(address string) bool { return c.shownTo[address] != "" })
}

// checkAddresses replays what the tenants' Services have shown.
func (c *checker) checkAddresses() {
	holders := map[string]*corev1.Service{} // by address
	for _, v := range c.tenants {
		service := v.object.(*corev1.Service)
		maps.DeleteFunc(holders, func(_ string, holder *corev1.Service) bool { return holder.UID == service.UID })
		if v.deleted || service.DeletionTimestamp != nil {
			continue
		}
		for _, address := range lab.Addresses(service) {
			if first := c.shownTo[address]; first != "" && first != service.Namespace {
				c.report(changedTenant, v, "%s was the address of %s", address, first)
			} else if holder := holders[address]; holder != nil {
				c.report(twoServices, v, "%s has the address %s too", holder.Name, address)
			}
			holders[address], c.shownTo[address] = service, service.Namespace
		}
	}
}

// checkReturns finds addresses that are still parked at the end, though their Service is back.
func (c *checker) checkReturns() {
	for _, parked := range c.twins {
		if parked.gone || !isParked(parked.Service) || !c.wasShown(parked.Service) {
			continue
		}
		for _, twin := range c.twins {
			if twin.serves(twin.owner) && twin.owner.Namespace == parked.owner.Namespace &&
				twin.owner.Name == parked.owner.Name {
				c.report(
					notReturned,
					version{object: parked.Service},
					"%s/%s got the twin %s",
					twin.owner.Namespace,
					twin.owner.Name,
					twin.Name,
				)
			}
		}
	}
}

// retention counts the twins that were ever parked, and those that were ever inherited.
func (h history) retention() (parked, inherited int) {
	names := map[bool]sets.Set[string]{true: {}, false: {}} // by whether they were parked
	for _, v := range h.infra {
		if twin, is := v.object.(*corev1.Service); is && (isParked(twin) || ownerOf(twin) != twin.Name) {
			names[isParked(twin)].Insert(twin.Name)
		}
	}
	return len(names[true]), len(names[false])
}
