package twinplan

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// reservedPrefixes start the annotations that no glob passes on: kvfleet's own, and those that steer an
// allocator or a data plane.
var reservedPrefixes = []string{
	names.Prefix,
	"metallb.io/", "metallb.universe.tf/",
	"lbipam.cilium.io/", "service.cilium.io/", "io.cilium/", "io.cilium.nodeipam/",
	"kube-vip.io/",
}

func initMetadata(twin *corev1.Service) {
	if twin.Annotations == nil {
		twin.Annotations = map[string]string{}
	}
	if twin.Labels == nil {
		twin.Labels = map[string]string{}
	}
}

// dropUntrustedAnnotations removes kvfleet's keys from a twin that lacks the mark. A tenant may have written
// them, since cloud-provider-kubevirt copies all annotations to its twins.
func dropUntrustedAnnotations(twin *corev1.Service) {
	maps.DeleteFunc(twin.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, names.Prefix) })
}

// setMetadata sets the labels, and the annotations other than those for an address, a pool or sharing.
func (p *Plan) setMetadata(v desired.View) {
	twin := p.Twin
	if v.Adopting() {
		dropUntrustedAnnotations(twin)
	}
	p.setAnnotations(v)
	p.setForcedLabels(v)
	maps.Copy(twin.Labels, names.Origin{InfraID: v.InfraID(), Service: v.Service.Key}.Labels(v.Instance))
	twin.Annotations[names.TenantAnnotation] = v.ID.String()
	twin.Annotations[names.FoundByAnnotation] = v.FoundBy
	desired.SetOrDelete(twin.Annotations, names.ClassAnnotation, v.Service.Balancer.Class)
}

// setAnnotations copies the tenant's allowed annotations, and puts the operator's over them.
func (p *Plan) setAnnotations(v desired.View) {
	rules, want := v.Rules(), map[string]string{}
	for key, value := range v.Service.Balancer.Annotations {
		switch {
		case isPlacementKey(key):
		case isAllowed(rules.AllowedAnnotations, key):
			want[key] = value
		default:
			p.Withheld = append(p.Withheld, key)
		}
	}
	slices.Sort(p.Withheld)
	for key, value := range rules.Annotations {
		if !isPlacementKey(key) && key != kubeVIPAddressKey {
			want[key] = value
		}
	}

	annotations := p.Twin.Annotations
	// kube-vip stores the twin's address here. The operator can only give a first value, such as 0.0.0.0 for DHCP.
	kubeVIPAddress := annotations[kubeVIPAddressKey]
	if kubeVIPAddress == "" && !hasAddress(p.Twin) {
		kubeVIPAddress = rules.Annotations[kubeVIPAddressKey]
	}
	replaceOwnKeys(annotations, annotations[names.OwnAnnotations], want)
	desired.SetOrDelete(annotations, names.OwnAnnotations, listKeys(want))
	desired.SetOrDelete(annotations, kubeVIPAddressKey, kubeVIPAddress)
}

func isAllowed(globs []policy.Glob, key string) bool {
	reserved := slices.ContainsFunc(reservedPrefixes, func(prefix string) bool {
		return strings.HasPrefix(key, prefix)
	})
	return !reserved && slices.ContainsFunc(globs, func(glob policy.Glob) bool { return glob.Match(key) })
}

// setForcedLabels sets the operator's labels. It leaves out a change that could cost the twin its address.
func (p *Plan) setForcedLabels(v desired.View) {
	twin, want := p.Twin, map[string]string{}
	maps.Copy(want, v.Rules().Labels)
	frozen := frozenLabels(v.Tenant, twin, withForcedLabels(twin, want))
	for _, key := range frozen {
		if value, found := twin.Labels[key]; found {
			want[key] = value
		} else {
			delete(want, key)
		}
	}
	if len(frozen) > 0 && !names.IsReserved(twin) {
		p.note(names.PlacementKept, "the load balancer keeps its earlier labels, since the operator's present "+
			"ones could cost it its address; recreate the Service to apply them")
	}
	twin.Labels = withForcedLabels(twin, want)
	desired.SetOrDelete(twin.Annotations, names.OwnLabels, listKeys(want))
}

// withForcedLabels returns the labels that the twin would have with forced in place of its present forced ones.
func withForcedLabels(twin *corev1.Service, forced map[string]string) map[string]string {
	labels := maps.Clone(twin.Labels)
	replaceOwnKeys(labels, names.Stored(twin, names.OwnLabels), forced)
	return labels
}

// replaceOwnKeys removes the entries that kvfleet set before, and adds want. What others have set stays.
// ownKeys is the result of an earlier listKeys.
func replaceOwnKeys(entries map[string]string, ownKeys string, want map[string]string) {
	for key := range strings.SplitSeq(ownKeys, ",") {
		delete(entries, key)
	}
	maps.Copy(entries, want)
}

func listKeys(entries map[string]string) string {
	return strings.Join(slices.Sorted(maps.Keys(entries)), ",")
}
