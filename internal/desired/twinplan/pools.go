package twinplan

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
)

// The pools of MetalLB and Cilium can select Services by label. Both allocators take an address back as
// soon as its pool no longer selects the Service.

func poolsOf(t desired.Tenant) (pools []*model.AddressPool, known bool) {
	if t.Pools == nil {
		return nil, false
	}
	return t.Pools()
}

// frozenLabels returns the keys whose change to newLabels could cost the twin its address. If the pools
// cannot be read, any label might be selected on, so labels may be added but not changed or removed.
func frozenLabels(t desired.Tenant, twin *corev1.Service, newLabels map[string]string) []string {
	if !hasAddress(twin) || maps.Equal(twin.Labels, newLabels) {
		return nil
	}
	if _, known := poolsOf(t); known {
		return labelsNeededByPool(t, twin, newLabels)
	}
	if allocator := allocatorOf(twin); allocator != model.MetalLB && allocator != model.Cilium {
		return nil
	}
	return changedKeys(slices.Collect(maps.Keys(twin.Labels)), twin.Labels, newLabels)
}

// labelsNeededByPool returns the changed keys for which the pool of the twin's address would stop selecting it.
func labelsNeededByPool(t desired.Tenant, twin *corev1.Service, newLabels map[string]string) (keys []string) {
	pools, _ := poolsOf(t)
	held := model.HeldIPs(twin)
	for _, pool := range pools {
		if !slices.ContainsFunc(held, pool.Contains) {
			continue
		}
		before, after := labelsSeenBy(pool, twin, twin.Labels), labelsSeenBy(pool, twin, newLabels)
		if pool.Selects(before) && !pool.Selects(after) {
			keys = append(keys, changedKeys(pool.LabelKeys(), before, after)...)
		}
	}
	return keys
}

// labelsSeenBy adds the two labels with which Cilium lets a pool select by a Service's namespace and name.
func labelsSeenBy(pool *model.AddressPool, twin *corev1.Service, labels map[string]string) map[string]string {
	if pool.Allocator != model.Cilium {
		return labels
	}
	seen := map[string]string{}
	maps.Copy(seen, labels)
	seen["io.kubernetes.service.namespace"], seen["io.kubernetes.service.name"] = twin.Namespace, twin.Name
	return seen
}

func changedKeys(keys []string, before, after map[string]string) []string {
	return slices.DeleteFunc(keys, func(key string) bool {
		oldValue, had := before[key]
		newValue, has := after[key]
		return had == has && oldValue == newValue
	})
}

// poolNameIsIgnored reports whether the view's twin gets its address from an allocator other than MetalLB,
// which is the only one that can be asked for a pool by name.
func poolNameIsIgnored(v desired.View) bool {
	if v.Twin != nil {
		if allocator := allocatorOf(v.Twin); allocator != "" {
			return allocator != model.MetalLB
		}
	}
	pools, known := poolsOf(v.Tenant)
	isMetalLBs := func(pool *model.AddressPool) bool { return pool.Allocator == model.MetalLB }
	return known && len(pools) > 0 && !slices.ContainsFunc(pools, isMetalLBs)
}
