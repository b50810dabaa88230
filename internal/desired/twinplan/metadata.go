package twinplan

import (
	"maps"
	"slices"
	"strings"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// reservedPrefixes start the keys that no glob lets through: kvfleet's own and the allocators'.
var reservedPrefixes = []string{names.Prefix, "metallb.io/", "metallb.universe.tf/", "lbipam.cilium.io/", "io.cilium/lb-ipam-"}

// setMetadata sets the labels, and the annotations that have no say in the twin's address.
func (p *Plan) setMetadata(v desired.View) {
	rules, annotations := v.Rules(), map[string]string{}
	for key, value := range v.Service.Balancer.Annotations {
		switch {
		case isPlacementKey(key):
		case allowed(rules.AllowedAnnotations, key):
			annotations[key] = value
		default:
			p.Withheld = append(p.Withheld, key)
		}
	}
	slices.Sort(p.Withheld)
	for key, value := range rules.Annotations {
		if !isPlacementKey(key) {
			annotations[key] = value
		}
	}

	twin := p.Twin
	if twin.Annotations == nil {
		twin.Annotations = map[string]string{}
	}
	if twin.Labels == nil {
		twin.Labels = map[string]string{}
	}
	if v.Adopting() { // cloud-provider-kubevirt copies whatever annotations the tenant writes
		maps.DeleteFunc(twin.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, names.Prefix) })
	}
	p.replaceOwn(twin.Annotations, annotations, names.OwnAnnotations)
	p.replaceOwn(twin.Labels, rules.Labels, names.OwnLabels)
	maps.Copy(twin.Labels, names.Origin{InfraID: v.InfraID(), Service: v.Service.Key}.Labels(v.Instance))
	twin.Annotations[names.TenantAnnotation] = v.ID.String()
	twin.Annotations[names.FoundByAnnotation] = v.FoundBy
	desired.SetOrDelete(twin.Annotations, names.ClassAnnotation, v.Service.Balancer.Class)
}

func allowed(globs []policy.Glob, key string) bool {
	return !slices.ContainsFunc(reservedPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) &&
		slices.ContainsFunc(globs, func(glob policy.Glob) bool { return glob.Match(key) })
}

// replaceOwn swaps the entries that kvfleet set before, which the annotation called ledger lists,
// for want. What others put there stays.
func (p *Plan) replaceOwn(entries, want map[string]string, ledger string) {
	for key := range strings.SplitSeq(p.Twin.Annotations[ledger], ",") {
		delete(entries, key)
	}
	maps.Copy(entries, want)
	desired.SetOrDelete(p.Twin.Annotations, ledger, strings.Join(slices.Sorted(maps.Keys(want)), ","))
}
