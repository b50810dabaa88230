package infra

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
)

// SubscribeToAddressDisputes calls notify with each VMI that may gain or lose an address through a change of some
// other object: another VMI, its launcher or its slices, an infra Node, a twin or a ServiceCIDR. It does not
// report changes of the VMI itself, or of its own launchers.
func (c *Cache) SubscribeToAddressDisputes(ctx context.Context, notify func(*model.VMI)) {
	d := disputes{cache: c, notify: notify}
	c.VMIs.Subscribe(ctx, d.vmiChanged)
	c.Launchers.Subscribe(ctx, store.Both(d.launcherChanged))
	c.published.Subscribe(ctx, d.sliceChanged)
	c.Hosts.Subscribe(ctx, d.hostChanged)
	c.TwinAddresses.Subscribe(ctx, store.Both(func(twin *TwinAddresses) { d.notifyAt(twin.all(), noVMI) }))
	c.serviceRanges.Subscribe(ctx, store.Both(func(ranges *serviceRanges) { d.notifyWithin(*ranges) }))
}

// noVMI is the UID to pass when the object that changed belongs to no VMI.
const noVMI types.UID = ""

type disputes struct {
	cache  *Cache
	notify func(*model.VMI)
}

func (d disputes) vmiChanged(before, after *model.VMI) {
	if before != nil && after != nil && sameClaims(before, after) {
		return
	}
	store.Both(func(vmi *model.VMI) {
		d.notifyAt(vmi.Addresses(), vmi.UID)
		// After a restart of kvfleet, only the slices know an address that has left the VMI's status.
		for _, slice := range d.cache.SlicesNaming(vmi.Key) {
			for _, endpoint := range slice.Endpoints {
				if endpoint.TargetRef != nil && endpoint.TargetRef.UID == vmi.UID {
					d.notifyAt(model.AppendAddresses(nil, endpoint.Addresses...), vmi.UID)
				}
			}
		}
	})(before, after)
}

func sameClaims(a, b *model.VMI) bool {
	return a.UID == b.UID && a.Running == b.Running && a.Host == b.Host && maps.Equal(a.Labels, b.Labels) &&
		reflect.DeepEqual(a.Networks, b.Networks)
}

func (d disputes) launcherChanged(launcher *model.Launcher) {
	d.notifyAt(slices.Concat(launcher.Addresses(), launcher.HostIPs), launcher.VMI)
	// A launcher also shows which of the addresses that its guest reports are made up.
	for _, vmi := range d.cache.VMIsOf(launcher) {
		d.notifyAt(vmi.Addresses(), vmi.UID)
	}
}

func (d disputes) sliceChanged(before, after *publishedSlice) {
	endpointsOf := func(slice *publishedSlice) sets.Set[publishedEndpoint] {
		if slice == nil {
			return nil
		}
		return sets.New(slice.endpoints...)
	}
	for endpoint := range endpointsOf(before).SymmetricDifference(endpointsOf(after)) {
		d.notifyAt([]netip.Addr{endpoint.ip}, endpoint.vmi)
	}
}

func (d disputes) hostChanged(before, after *model.Host) {
	if before != nil && after != nil {
		if slices.Equal(before.Addresses, after.Addresses) && slices.Equal(before.PodRanges, after.PodRanges) {
			return
		}
	}
	store.Both(func(host *model.Host) {
		d.notifyAt(host.Addresses, noVMI)
		d.notifyWithin(host.PodRanges)
	})(before, after)
}

// notifyAt reports the VMIs at these addresses, except the one that caused the change. It also leaves out a VMI
// whose own launcher has the address, since that VMI keeps it whatever others do.
func (d disputes) notifyAt(ips []netip.Addr, cause types.UID) {
	for _, ip := range ips {
		for _, vmi := range d.cache.VMIsAt(ip) {
			if vmi.UID != cause && !d.cache.LauncherHas(vmi, ip) {
				d.notify(vmi)
			}
		}
	}
}

// notifyWithin reports the VMIs that are on a Multus network and have an address in one of the ranges.
func (d disputes) notifyWithin(ranges []netip.Prefix) {
	for _, cidr := range ranges {
		for _, vmi := range d.cache.VMIs.Find(vmisOffPodNetwork, anyValue) {
			if slices.ContainsFunc(vmi.Addresses(), cidr.Contains) {
				d.notify(vmi)
			}
		}
	}
}

// SubscribeToDataPlane calls notify when DataPlaneIn may have changed for a namespace. An empty namespace stands
// for all.
func (c *Cache) SubscribeToDataPlane(ctx context.Context, notify func(namespace string)) {
	c.Launchers.Subscribe(ctx, func(before, after *model.Launcher) {
		onOVN := func(l *model.Launcher) bool { return l != nil && l.DataPlane != model.OtherDataPlane }
		if onOVN(before) || onOVN(after) {
			notify(cmp.Or(after, before).Key.Namespace)
		}
	})
	c.Hosts.Subscribe(ctx, func(before, after *model.Host) {
		onOVN := func(host *model.Host) bool { return host != nil && host.DataPlane != model.OtherDataPlane }
		if onOVN(before) != onOVN(after) {
			notify(metav1.NamespaceAll)
		}
	})
}
