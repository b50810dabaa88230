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

// Announcer is the host that announces a twin's address.
type Announcer struct {
	Twin store.Key
	Host string
	// PollsWithoutEndpoint counts the latest polls at which the host dropped the twin's traffic, up to pollsToConfirm.
	PollsWithoutEndpoint int
}

// pollsToConfirm is more than one, since an announcement takes a moment to follow a pod.
const pollsToConfirm = 2

// AnnouncerPoller fills the cache's Announcers.
type AnnouncerPoller struct {
	Cache  *Cache
	Client client.Reader
}

// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=list

// Start polls until ctx ends.
func (p *AnnouncerPoller) Start(ctx context.Context) error {
	_ = p.Cache.Wait(ctx, time.Time{}) // the first poll needs the pools; the reflectors report their own failures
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
	announcers := map[store.Key]store.Entry[Announcer]{}
	for i := range leases {
		twin, found := announcedTwin(leases[i].Name)
		announcer := &Announcer{Twin: twin, Host: ptr.Deref(leases[i].Spec.HolderIdentity, "")}
		if !found || announcer.Host == "" {
			continue
		}
		if p.Cache.dropsTraffic(announcer.Host, twin) {
			announcer.PollsWithoutEndpoint = 1
			if last := p.Cache.Announcers.Get(twin); last != nil && last.Host == announcer.Host {
				announcer.PollsWithoutEndpoint = min(last.PollsWithoutEndpoint+1, pollsToConfirm)
			}
		}
		announcers[twin] = store.Entry[Announcer]{Value: announcer}
	}
	p.Cache.Announcers.Replace(metav1.NamespaceAll, announcers, "")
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

// AnnouncedWithoutEndpoint reports whether Cilium announces the twin's address from a host that drops its traffic,
// and whether that has lasted.
func (c *Cache) AnnouncedWithoutEndpoint(twin store.Key) (now, lasting bool) {
	announcer := c.Announcers.Get(twin)
	now = announcer != nil && c.dropsTraffic(announcer.Host, twin)
	return now, now && announcer.PollsWithoutEndpoint == pollsToConfirm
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
