package infra

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

var (
	twinsByNamespace = twinIndex(func(o names.Origin) string { return o.InfraID.Namespace })
	twinsByTenant    = twinIndex(func(o names.Origin) string { return o.InfraID.String() })

	slicesByTwin = store.NewIndex(func(slice *discoveryv1.EndpointSlice) []string {
		return []string{slice.Namespace + "/" + TwinOf(slice)}
	})
	slicesByVM = store.NewIndex(func(slice *discoveryv1.EndpointSlice) (terms []string) {
		if slice.Labels[discoveryv1.LabelManagedBy] != names.SliceManager {
			return nil
		}
		for _, endpoint := range slice.Endpoints {
			if endpoint.TargetRef != nil {
				terms = append(terms, slice.Namespace+"/"+endpoint.TargetRef.Name)
			}
		}
		return terms
	})

	vmisByNamespace = store.NewIndex(func(v *model.VMI) []string { return []string{v.Key.Namespace} })
	vmisByCluster   = store.NewIndex(func(v *model.VMI) []string {
		return []string{v.Key.Namespace + "/" + v.Labels[names.ClusterLabel]}
	})
	vmisByHost     = store.NewIndex(func(v *model.VMI) []string { return []string{v.Host} })
	vmisByUID      = store.NewIndex(func(v *model.VMI) []string { return []string{string(v.UID)} })
	vmisByHostname = store.NewIndex(func(v *model.VMI) []string {
		if v.Hostname == "" {
			return nil
		}
		return []string{v.Key.Namespace + "/" + v.Hostname}
	})
	vmisByFirmware = store.NewIndex(func(v *model.VMI) []string {
		if v.FirmwareUUID == "" {
			return nil
		}
		return []string{v.FirmwareUUID}
	})

	vmsByNamespace = store.NewIndex(func(v *model.VM) []string { return []string{v.Key.Namespace} })
	launchersByVMI = store.NewIndex(func(l *model.Launcher) []string { return []string{string(l.VMI)} })
	failuresByTwin = store.NewIndex(func(f *AllocationFailure) []string { return []string{f.Twin.String()} })
)

func twinIndex(term func(names.Origin) string) *store.Index[corev1.Service] {
	return store.NewIndex(func(service *corev1.Service) []string {
		if origin, isTwin := names.OriginOf(service); isTwin {
			return []string{term(origin)}
		}
		return nil
	})
}

// Twins returns the twins that are labelled for a tenant's infra ID.
func (c *Cache) Twins(infraID tenant.ID) []*corev1.Service {
	return c.Services.Find(twinsByTenant, infraID.String())
}

// AnyTwinOf reports whether any of the tenant's Twins matches.
func (c *Cache) AnyTwinOf(infraID tenant.ID, match func(*corev1.Service) bool) bool {
	return c.Services.Any(twinsByTenant, infraID.String(), match)
}

// TwinsIn returns the twins of every tenant in a namespace.
func (c *Cache) TwinsIn(namespace string) []*corev1.Service {
	return c.Services.Find(twinsByNamespace, namespace)
}

// TwinsOf returns the twins that are labelled for a tenant Service of this name, whatever its UID.
func (c *Cache) TwinsOf(infraID tenant.ID, service store.Key) []*corev1.Service {
	return slices.DeleteFunc(c.HeldWith(infraID, model.NameClaim(service)), func(twin *corev1.Service) bool {
		origin, isTwin := names.OriginOf(twin)
		return !isTwin || origin.Service != service
	})
}

// SelectorPeers returns the Local twins that share an address with this one, if it is Local and has a selector.
// MetalLB lets them share it only while their selectors are equal.
func (c *Cache) SelectorPeers(twin *corev1.Service) []*corev1.Service {
	if len(twin.Spec.Selector) == 0 || twin.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
		return nil // true of nearly every twin, so the search below is rare
	}
	origin, _ := names.OriginOf(twin)
	var sharers []*corev1.Service
	for _, ip := range model.HeldIPs(twin) {
		sharers = append(sharers, c.HeldWith(origin.InfraID, model.AddressClaim(ip))...)
	}
	return slices.DeleteFunc(sharers, func(other *corev1.Service) bool {
		return names.IsParked(other) || !model.ShareLocally(twin, other)
	})
}

// SlicesOf returns a twin's slices, of every manager, sorted by name.
func (c *Cache) SlicesOf(twin store.Key) []*discoveryv1.EndpointSlice {
	found := c.Slices.Find(slicesByTwin, twin.String())
	slices.SortFunc(found, func(a, b *discoveryv1.EndpointSlice) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

// SlicesNaming returns kvfleet's slices that have the VMI as an endpoint.
func (c *Cache) SlicesNaming(vmi store.Key) []*discoveryv1.EndpointSlice {
	return c.Slices.Find(slicesByVM, vmi.String())
}

// VMIsIn returns the VMIs of a namespace.
func (c *Cache) VMIsIn(namespace string) []*model.VMI { return c.VMIs.Find(vmisByNamespace, namespace) }

// VMIsLabelledIn returns the VMIs of a namespace that have all these labels.
func (c *Cache) VMIsLabelledIn(namespace string, wanted map[string]string) []*model.VMI {
	index, term := vmisByNamespace, namespace
	if cluster := wanted[names.ClusterLabel]; cluster != "" {
		index, term = vmisByCluster, namespace+"/"+cluster
	}
	selector := labels.SelectorFromValidatedSet(wanted)
	return slices.DeleteFunc(c.VMIs.Find(index, term), func(vmi *model.VMI) bool {
		return !selector.Matches(labels.Set(vmi.Labels))
	})
}

// VMsIn returns the VirtualMachines of a namespace.
func (c *Cache) VMsIn(namespace string) []*model.VM { return c.VMs.Find(vmsByNamespace, namespace) }

// AnyMachineIn reports whether the labels of a VMI or VirtualMachine of the namespace match.
func (c *Cache) AnyMachineIn(namespace string, match func(labels map[string]string) bool) bool {
	return c.VMIs.Any(vmisByNamespace, namespace, func(vmi *model.VMI) bool { return match(vmi.Labels) }) ||
		c.VMs.Any(vmsByNamespace, namespace, func(vm *model.VM) bool { return match(vm.Labels) })
}

// VMIsOn returns the VMIs on an infra node.
func (c *Cache) VMIsOn(host string) []*model.VMI { return c.VMIs.Find(vmisByHost, host) }

// VMIsOf returns the one VMI that owns a launcher Pod, or none if that VMI is not known.
func (c *Cache) VMIsOf(launcher *model.Launcher) []*model.VMI {
	return c.VMIs.Find(vmisByUID, string(launcher.VMI))
}

// VMIsByHostname returns the VMIs of a namespace with this spec.hostname.
func (c *Cache) VMIsByHostname(namespace, hostname string) []*model.VMI {
	return c.VMIs.Find(vmisByHostname, namespace+"/"+hostname)
}

// VMIsByFirmware returns the VMIs of any namespace with this firmware UUID, which is in lower case.
func (c *Cache) VMIsByFirmware(uuid string) []*model.VMI { return c.VMIs.Find(vmisByFirmware, uuid) }

// LaunchersOf returns the VMI's launcher Pods that have an address and have not ended.
func (c *Cache) LaunchersOf(vmi *model.VMI) []*model.Launcher {
	// Anyone can label a Pod with this UID, so only the Pods in the VMI's own namespace count.
	inOtherNamespace := func(launcher *model.Launcher) bool { return launcher.Key.Namespace != vmi.Key.Namespace }
	return slices.DeleteFunc(c.Launchers.Find(launchersByVMI, string(vmi.UID)), inOtherNamespace)
}

// LauncherHas reports whether a launcher Pod of the VMI has ip.
func (c *Cache) LauncherHas(vmi *model.VMI, ip netip.Addr) bool {
	return slices.ContainsFunc(c.LaunchersOf(vmi), func(l *model.Launcher) bool { return l.Has(ip) })
}

// HostLabels returns the labels of an infra node.
func (c *Cache) HostLabels(name string) (labels map[string]string, known bool) {
	if host := c.Hosts.Get(store.Key{Name: name}); host != nil {
		return host.Labels, true
	}
	return nil, false
}

// AllocationEvent returns the message of the allocator's latest failure Event on the twin, or "".
func (c *Cache) AllocationEvent(twin *corev1.Service) string {
	var latest AllocationFailure
	for _, failure := range c.AllocationFailures.Find(failuresByTwin, twin.Namespace+"/"+twin.Name) {
		sameTwin := failure.TwinUID == "" || failure.TwinUID == twin.UID
		newer := cmp.Or(failure.Time.Compare(latest.Time), cmp.Compare(failure.Message, latest.Message)) > 0
		if sameTwin && newer {
			latest = *failure
		}
	}
	return latest.Message
}
