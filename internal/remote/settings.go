package remote

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/kvfleet/kvfleet/internal/policy"
)

// Settings are the part of a policy that a connection is made with. The rest of the policy may
// change while the connection lives.
type Settings struct {
	allowedCIDRs []netip.Prefix
	// nodeLabels are the label keys that the cache keeps of each Node.
	nodeLabels                      []string
	services, endpointSlices, nodes int
	cacheBytes, responseBytes       int64
}

// SettingsOf returns what Connect takes from a policy.
func SettingsOf(rules *policy.Policy) Settings {
	nodeLabels := slices.Concat(rules.Nodes.HostLabels, rules.Nodes.VMILabels)
	slices.Sort(nodeLabels)
	return Settings{
		allowedCIDRs:   append([]netip.Prefix(nil), rules.Kubeconfig.AllowedCIDRs...),
		nodeLabels:     slices.Compact(nodeLabels),
		services:       rules.Limits.Services,
		endpointSlices: rules.Limits.EndpointSlices,
		nodes:          rules.Limits.Nodes,
		cacheBytes:     rules.Limits.CacheBytes,
		responseBytes:  rules.Limits.ResponseBytes,
	}
}

// Equal reports whether both would make the same connection.
func (s Settings) Equal(other Settings) bool { return reflect.DeepEqual(s, other) }
