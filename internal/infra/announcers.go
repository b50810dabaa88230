package infra

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Cilium's L2 announcer elects one host for each Service, with a Lease. Before 1.20.2 it also elects hosts that
// have no endpoint of a Local Service, and such a host drops the Service's traffic.

// announcerPollPeriod is how often the Leases are read. They are not watched, since Cilium renews each of them
// every few seconds.
const announcerPollPeriod = 15 * time.Second

const announcerLeasePrefix = "cilium-l2announce-"

// ciliumNamespaces are where Cilium is usually installed. A Lease in any other namespace could be a tenant's.
var ciliumNamespaces = []string{metav1.NamespaceSystem, "cilium", "cilium-system"}

// Misannouncement is a Local twin whose address is announced from a host that has none of its ready endpoints.
type Misannouncement struct {
	Twin store.Key
	Host string
}

// AnnouncerPoller fills the cache's Misannouncements.
type AnnouncerPoller struct {
	Cache  *Cache
	Client client.Reader
	// suspects are the hosts that had no endpoint at the last poll, by twin. Only a host that still has none at
	// the next poll is reported, since an announcement takes a moment to follow a pod.
	suspects map[store.Key]string
}

// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=list

// Start polls until ctx ends.
func (p *AnnouncerPoller) Start(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		leases, err := p.listLeases(ctx)
		if err != nil {
			logr.FromContextOrDiscard(ctx).V(1).Info("Cannot read Cilium's L2 announcers", "cause", err.Error())
		}
		p.update(leases)
	}, announcerPollPeriod)
	return nil
}

func (p *AnnouncerPoller) listLeases(ctx context.Context) (leases []coordinationv1.Lease, err error) {
	if p.Cache.CiliumPools.Len() == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, announcerPollPeriod)
	defer cancel()
	for _, namespace := range ciliumNamespaces {
		var list coordinationv1.LeaseList
		if err := p.Client.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return nil, err
		}
		leases = append(leases, list.Items...)
	}
	return leases, nil
}

func (p *AnnouncerPoller) update(leases []coordinationv1.Lease) {
	suspects, confirmed := map[store.Key]string{}, map[store.Key]store.Entry[Misannouncement]{}
	for i := range leases {
		twin, found := announcedTwin(leases[i].Name)
		host := ptr.Deref(leases[i].Spec.HolderIdentity, "")
		if !found || host == "" || !p.Cache.dropsTraffic(host, twin) {
			continue
		}
		suspects[twin] = host
		if p.suspects[twin] == host {
			confirmed[twin] = store.Entry[Misannouncement]{Value: &Misannouncement{Twin: twin, Host: host}}
		}
	}
	p.suspects = suspects
	p.Cache.Misannouncements.Replace(metav1.NamespaceAll, confirmed, "")
}

// announcedTwin reads the name of a Lease. Cilium puts a dash or, in later versions, a dot between the Service's
// namespace and its name.
func announcedTwin(lease string) (twin store.Key, found bool) {
	rest, hasPrefix := strings.CutPrefix(lease, announcerLeasePrefix)
	separator := strings.LastIndexAny(rest, "-.")
	if !hasPrefix || separator < 0 {
		return twin, false
	}
	twin = store.Key{Namespace: rest[:separator], Name: rest[separator+1:]}
	return twin, names.TwinPrefix(twin.Name) != ""
}

// AnnouncedWithoutEndpoint reports whether Cilium announces the twin's address from a host that drops its traffic.
func (c *Cache) AnnouncedWithoutEndpoint(twin store.Key) bool {
	known := c.Misannouncements.Get(twin)
	return known != nil && c.dropsTraffic(known.Host, twin)
}

// dropsTraffic reports whether the twin is Local and has ready endpoints, but none on the host.
func (c *Cache) dropsTraffic(host string, key store.Key) bool {
	twin := c.Services.Get(key)
	if twin == nil || twin.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
		return false
	}
	var readyHosts []string
	for _, slice := range c.SlicesOf(key) {
		for _, endpoint := range slice.Endpoints {
			if model.HealthOf(endpoint.Conditions) == model.Ready {
				readyHosts = append(readyHosts, ptr.Deref(endpoint.NodeName, ""))
			}
		}
	}
	return len(readyHosts) > 0 && !slices.Contains(readyHosts, host)
}
