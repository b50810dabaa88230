package infra

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// This file answers who uses an address in the infra cluster. Any guest can report any address, so the stores
// behind it cover every shard, and keep little besides addresses.

// TwinAddresses are the addresses of one twin of any shard, served or parked.
type TwinAddresses struct {
	Key        store.Key
	Ingress    []netip.Addr
	ClusterIPs []netip.Addr
	TenantName string
	// HeldSince is about when the twin got its address, in Unix seconds.
	HeldSince int64
}

func (t *TwinAddresses) all() []netip.Addr { return slices.Concat(t.Ingress, t.ClusterIPs) }

// serviceRanges are the ranges of one ServiceCIDR.
type serviceRanges []netip.Prefix

// +kubebuilder:rbac:groups=networking.k8s.io,resources=servicecidrs,verbs=list;watch

// anyValue is the only term of an index that merely picks out some values.
const anyValue = ""

var (
	vmisByAddress = store.NewIndex(func(vmi *model.VMI) []string {
		if !vmi.Running {
			return nil
		}
		return addressTerms(vmi.Addresses())
	})
	vmisOffPodNetwork = store.NewIndex(func(vmi *model.VMI) []string {
		return termIf(anyValue, slices.ContainsFunc(vmi.Networks, func(network model.Network) bool {
			return network.ID != model.PodNetworkID
		}))
	})

	launchersByAddress     = store.NewIndex(func(l *model.Launcher) []string { return addressTerms(l.Addresses()) })
	launchersByHostAddress = store.NewIndex(func(l *model.Launcher) []string { return addressTerms(l.HostIPs) })
	launchersOnOVN         = store.NewIndex(func(l *model.Launcher) []string {
		return termIf(l.Key.Namespace, l.DataPlane == model.OVN)
	})
	launchersOnUserDefinedNetwork = store.NewIndex(func(l *model.Launcher) []string {
		return termIf(l.Key.Namespace, l.DataPlane == model.OVNUserDefined)
	})

	hostsByAddress  = store.NewIndex(func(host *model.Host) []string { return addressTerms(host.Addresses) })
	hostsByPodBlock = store.NewIndex(func(host *model.Host) []string {
		terms := make([]string, len(host.PodRanges))
		for i, podRange := range host.PodRanges {
			terms[i] = blockTerm(podRange)
		}
		return terms
	})
	hostsOnOVN = store.NewIndex(func(host *model.Host) []string {
		return termIf(anyValue, host.DataPlane == model.OVN)
	})

	twinsByIP = store.NewIndex(func(twin *TwinAddresses) []string { return addressTerms(twin.all()) })
)

func termIf(term string, condition bool) []string {
	if !condition {
		return nil
	}
	return []string{term}
}

func addressTerm(ip netip.Addr) string { return string(ip.AsSlice()) }

func addressTerms(ips []netip.Addr) []string {
	terms := make([]string, len(ips))
	for i, ip := range ips {
		terms[i] = addressTerm(ip)
	}
	return terms
}

// Ranges are indexed by the block of this length that contains them, so that a lookup reads few of them. The
// rare ranges that are wider than a block share one term.
const (
	blockBits     = 16
	wideRangeTerm = "wide"
)

func blockTerm(cidr netip.Prefix) string {
	if cidr.Bits() < blockBits {
		return wideRangeTerm
	}
	return string(cidr.Addr().AsSlice()[:blockBits/8])
}

func readTwinAddresses(service *corev1.Service) *TwinAddresses {
	holder, isTwin := names.HolderOf(service)
	if !isTwin {
		return nil
	}
	twin := &TwinAddresses{
		Key:        store.Key{Namespace: intern(service.Namespace), Name: service.Name},
		ClusterIPs: model.AppendAddresses(nil, service.Spec.ClusterIPs...),
		TenantName: intern(holder.InfraID.Name),
		HeldSince:  addressHeldSince(service),
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		twin.Ingress = model.AppendAddresses(twin.Ingress, ingress.IP)
	}
	return twin
}

func readHost(node *corev1.Node) *model.Host {
	node.Labels = internMap(node.Labels)
	return model.NewHost(node)
}

func readServiceRanges(serviceCIDR *networkingv1.ServiceCIDR) *serviceRanges {
	return new(serviceRanges(model.ParseRanges(serviceCIDR.Spec.CIDRs)))
}

// VMIsAt returns the running VMIs that have ip among their addresses, or that a slice names at ip.
func (c *Cache) VMIsAt(ip netip.Addr) []*model.VMI {
	vmis := c.VMIs.Find(vmisByAddress, addressTerm(ip))
	for uid := range c.publishedAt(ip) {
		for _, vmi := range c.VMIs.Find(vmisByUID, string(uid)) {
			if vmi.Running && !slices.Contains(vmi.Addresses(), ip) {
				vmis = append(vmis, vmi)
			}
		}
	}
	return vmis
}

// LaunchersAt returns the launcher Pods that have ip on any network.
func (c *Cache) LaunchersAt(ip netip.Addr) []*model.Launcher {
	return c.Launchers.Find(launchersByAddress, addressTerm(ip))
}

// IsInfraAddress reports whether an infra Node or a twin has ip. Where Nodes cannot be read, only the hosts of
// launcher Pods are known.
func (c *Cache) IsInfraAddress(ip netip.Addr) bool {
	term := addressTerm(ip)
	return c.Hosts.Count(hostsByAddress, term) > 0 ||
		c.Launchers.Count(launchersByHostAddress, term) > 0 ||
		c.TwinAddresses.Count(twinsByIP, term) > 0
}

// InInfraRange reports whether ip is in the pod range of an infra Node, or in a ServiceCIDR.
func (c *Cache) InInfraRange(ip netip.Addr) bool {
	contains := func(cidr netip.Prefix) bool { return cidr.Contains(ip) }
	inPodRange := func(host *model.Host) bool { return slices.ContainsFunc(host.PodRanges, contains) }
	for _, term := range []string{blockTerm(netip.PrefixFrom(ip, ip.BitLen())), wideRangeTerm} {
		if c.Hosts.Any(hostsByPodBlock, term, inPodRange) {
			return true
		}
	}
	return slices.ContainsFunc(c.serviceRanges.All(), func(ranges *serviceRanges) bool {
		return slices.ContainsFunc(*ranges, contains)
	})
}

// DataPlaneIn returns what handles the Services of a namespace. A primary user-defined network covers a whole
// namespace, so any launcher there shows it. The Nodes show OVN-Kubernetes even before the first VM runs.
func (c *Cache) DataPlaneIn(namespace string) model.DataPlane {
	switch {
	case c.Launchers.Count(launchersOnUserDefinedNetwork, namespace) > 0:
		return model.OVNUserDefined
	case c.Launchers.Count(launchersOnOVN, namespace) > 0, c.Hosts.Count(hostsOnOVN, anyValue) > 0:
		return model.OVN
	default:
		return model.OtherDataPlane
	}
}
