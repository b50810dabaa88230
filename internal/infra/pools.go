package infra

import (
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/model"
)

// +kubebuilder:rbac:groups=cilium.io,resources=ciliumloadbalancerippools,verbs=list;watch
// +kubebuilder:rbac:groups=metallb.io,resources=ipaddresspools,verbs=list;watch

// PoolStore holds the address pools of one allocator, which need not be installed.
type PoolStore struct {
	*store.Store[model.AddressPool]
	// forbidden is true while kvfleet may not read the pools, as in an installation with Roles only.
	forbidden atomic.Bool
}

// watchPools returns the reflectors for the pools of Cilium and MetalLB.
func (c *Cache) watchPools(infra client.WithWatch) reflector.Group {
	return slices.Concat(
		c.CiliumPools.watch(infra, readCiliumPool, kube.CiliumPoolKinds...),
		c.MetalLBPools.watch(infra, readMetalLBPool, kube.MetalLBPoolKind),
	)
}

func (s *PoolStore) watch(
	infra client.WithWatch, read func(poolSpec) *model.AddressPool, versions ...schema.GroupVersionKind,
) reflector.Group {
	s.Store = store.New[model.AddressPool]()
	resource := reflector.Resource{Name: kube.Resource(versions[0].Kind), Client: infra}
	for _, version := range versions {
		resource.Lists = append(resource.Lists, kube.UnstructuredList(version))
	}
	resource.Optional = func(err error) bool {
		if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			s.forbidden.Store(apierrors.IsForbidden(err))
			return true
		}
		return false
	}
	return reflector.NewGroup(resource, nil, s.Store, func(object *unstructured.Unstructured) *model.AddressPool {
		s.forbidden.Store(false)
		var pool struct {
			Spec poolSpec `json:"spec"`
		}
		if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &pool) != nil {
			return nil // its allocator cannot read it either
		}
		return read(pool.Spec)
	})
}

// Pools returns the address pools of Cilium and MetalLB. known is false if kvfleet may not read them all.
func (c *Cache) Pools() (pools []*model.AddressPool, known bool) {
	forbidden := c.CiliumPools.forbidden.Load() || c.MetalLBPools.forbidden.Load()
	return slices.Concat(c.CiliumPools.All(), c.MetalLBPools.All()), !forbidden
}

// poolSpec has the fields that kvfleet reads of both kinds of pool.
type poolSpec struct {
	// Blocks and ServiceSelector are Cilium's.
	Blocks []struct {
		CIDR  string `json:"cidr"`
		Start string `json:"start"`
		Stop  string `json:"stop"`
	} `json:"blocks"`
	ServiceSelector *metav1.LabelSelector `json:"serviceSelector"`

	// Addresses and ServiceAllocation are MetalLB's. An address is a CIDR, or a range like "FIRST-LAST".
	Addresses         []string `json:"addresses"`
	ServiceAllocation struct {
		ServiceSelectors []metav1.LabelSelector `json:"serviceSelectors"`
	} `json:"serviceAllocation"`
}

func readCiliumPool(spec poolSpec) *model.AddressPool {
	pool := &model.AddressPool{Allocator: model.Cilium}
	for _, block := range spec.Blocks {
		if block.CIDR != "" {
			pool.Ranges = appendCIDR(pool.Ranges, block.CIDR)
		} else {
			pool.Ranges = appendRange(pool.Ranges, block.Start, block.Stop)
		}
	}
	if spec.ServiceSelector != nil {
		pool.Selectors = []labels.Selector{parseSelector(spec.ServiceSelector)}
	}
	return pool
}

func readMetalLBPool(spec poolSpec) *model.AddressPool {
	pool := &model.AddressPool{Allocator: model.MetalLB}
	for _, addresses := range spec.Addresses {
		if first, last, isRange := strings.Cut(addresses, "-"); isRange {
			pool.Ranges = appendRange(pool.Ranges, first, last)
		} else {
			pool.Ranges = appendCIDR(pool.Ranges, addresses)
		}
	}
	for _, selector := range spec.ServiceAllocation.ServiceSelectors {
		pool.Selectors = append(pool.Selectors, parseSelector(&selector))
	}
	return pool
}

func parseSelector(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

// appendRange takes a range without a last address for a single address, and skips one that is invalid.
func appendRange(ranges []model.AddressRange, first, last string) []model.AddressRange {
	if last == "" {
		last = first
	}
	from, firstErr := netip.ParseAddr(strings.TrimSpace(first))
	to, lastErr := netip.ParseAddr(strings.TrimSpace(last))
	if firstErr != nil || lastErr != nil {
		return ranges
	}
	return append(ranges, model.AddressRange{First: from, Last: to})
}

func appendCIDR(ranges []model.AddressRange, cidr string) []model.AddressRange {
	prefix, err := netip.ParsePrefix(cidr)
	if err != nil {
		return ranges
	}
	first := prefix.Masked().Addr()
	bytes := first.AsSlice()
	for bit := prefix.Bits(); bit < first.BitLen(); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return append(ranges, model.AddressRange{First: first, Last: last})
}
