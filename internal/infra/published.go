package infra

import (
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// publishedSlice holds the endpoints of one slice, of any shard, whose addresses another VM could dispute. The
// slices are the only record of who had an address first that all replicas share and that outlives a restart.
type publishedSlice struct {
	namespace string
	// cluster is the slice's cluster name label, which may be empty.
	cluster   string
	endpoints []publishedEndpoint
}

type publishedEndpoint struct {
	ip netip.Addr
	// vmi is empty in a slice of cloud-provider-kubevirt, which names only the host. Otherwise host is empty.
	vmi  types.UID
	host string
}

var publishedByAddress = store.NewIndex(func(slice *publishedSlice) []string {
	terms := make([]string, len(slice.endpoints))
	for i, endpoint := range slice.endpoints {
		terms[i] = addressTerm(endpoint.ip)
	}
	return terms
})

// readPublished returns nil for a slice with no such endpoint, which is every slice of VMs with masquerade binding.
func (c *Cache) readPublished(slice *discoveryv1.EndpointSlice) *publishedSlice {
	manager := slice.Labels[discoveryv1.LabelManagedBy]
	namesVMs := manager == names.SliceManager || manager == names.KCCMSliceManager
	if !namesVMs || TwinOf(slice) == "" {
		return nil
	}
	var endpoints []publishedEndpoint
	for _, endpoint := range slice.Endpoints {
		for _, ip := range model.AppendAddresses(nil, endpoint.Addresses...) {
			switch {
			case c.isMasqueradeAddress(ip):
			case endpoint.TargetRef != nil:
				uid := types.UID(intern(string(endpoint.TargetRef.UID)))
				endpoints = append(endpoints, publishedEndpoint{ip: ip, vmi: uid})
			default:
				endpoints = append(endpoints, publishedEndpoint{ip: ip, host: intern(ptr.Deref(endpoint.NodeName, ""))})
			}
		}
	}
	if len(endpoints) == 0 {
		return nil
	}
	return &publishedSlice{
		namespace: intern(slice.Namespace),
		cluster:   intern(slice.Labels[names.ClusterLabel]),
		endpoints: slices.Clone(endpoints), // drops the spare capacity
	}
}

// isMasqueradeAddress reports whether ip is the address of a launcher Pod whose guest is behind that address.
func (c *Cache) isMasqueradeAddress(ip netip.Addr) bool {
	for _, launcher := range c.LaunchersAt(ip) {
		for _, vmi := range c.VMIsOf(launcher) {
			network := vmi.Network("")
			if network != nil && network.BehindPod && slices.Contains(launcher.IPs, ip) {
				return true
			}
		}
	}
	return false
}

// isVMI reports whether the endpoint, which is in this slice, is the VMI.
func (s *publishedSlice) isVMI(endpoint publishedEndpoint, vmi *model.VMI) bool {
	if s.namespace != vmi.Key.Namespace {
		return false
	}
	if endpoint.vmi != "" {
		return endpoint.vmi == vmi.UID
	}
	cluster := vmi.Labels[names.ClusterLabel]
	otherCluster := s.cluster != "" && cluster != "" && s.cluster != cluster
	return endpoint.host == vmi.Host && !otherCluster
}

// Published reports whether a slice of kvfleet or of cloud-provider-kubevirt names the VMI at ip. It may be false
// for the address of a masquerading launcher.
func (c *Cache) Published(vmi *model.VMI, ip netip.Addr) bool {
	return c.published.Any(publishedByAddress, addressTerm(ip), func(slice *publishedSlice) bool {
		return slices.ContainsFunc(slice.endpoints, func(endpoint publishedEndpoint) bool {
			return endpoint.ip == ip && slice.isVMI(endpoint, vmi)
		})
	})
}

// publishedAt returns the UIDs of the VMIs that kvfleet's slices name at ip.
func (c *Cache) publishedAt(ip netip.Addr) sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for _, slice := range c.published.Find(publishedByAddress, addressTerm(ip)) {
		for _, endpoint := range slice.endpoints {
			if endpoint.ip == ip && endpoint.vmi != "" {
				uids.Insert(endpoint.vmi)
			}
		}
	}
	return uids
}
