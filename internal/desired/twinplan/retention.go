package twinplan

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/text"
)

// This file is what retention means for a twin while it is served.

func retains(rules *policy.Services) bool {
	return rules.RetainFor > 0 || rules.RetainAfterOffboarding > 0
}

// rulesOf returns the settings for the class of the twin's last Service.
func rulesOf(t desired.Tenant, twin *corev1.Service) *policy.Services {
	rules, _ := t.Policy.Services.ForClass(names.Stored(twin, names.ClassAnnotation))
	return rules
}

// Retains reports whether retention applies to the twin: by policy, or because it once has.
func Retains(t desired.Tenant, twin *corev1.Service) bool {
	return retains(rulesOf(t, twin)) || names.IsParked(twin) || names.IsReserved(twin) || desired.Inherited(twin)
}

func retaining(v desired.View) bool {
	return v.Twins && (retains(v.Rules()) || v.Twin != nil && Retains(v.Tenant, v.Twin))
}

// optsOut reads the value of the annotation retain. Only a clear "no" gives up an address.
func optsOut(retain string) bool {
	keep, err := strconv.ParseBool(retain)
	return err == nil && !keep
}

// worthKeeping is false for a twin that was made by hand under another kind of name: its slices would not be found.
func worthKeeping(twin *corev1.Service) bool {
	return names.TwinPrefix(twin.Name) == twin.Name && len(twin.Status.LoadBalancer.Ingress) > 0 && !optsOut(names.Stored(twin, names.RetainAnnotation))
}

// storeRetention copies to a twin what parking needs of its Service.
func storeRetention(annotations map[string]string, retention model.Retention) {
	desired.SetOrDelete(annotations, names.AddressNameAnnotation, retention.ValidName())
	if delete(annotations, names.RetainAnnotation); optsOut(retention.Retain) {
		annotations[names.RetainAnnotation] = "false"
	}
}

// setRetention writes nothing on a twin that retention has never applied to.
func (p *Plan) setRetention(v desired.View) {
	if p.Twin.Annotations == nil {
		p.Twin.Annotations = map[string]string{}
	}
	p.bind(v.Service)
	annotations, retention := p.Twin.Annotations, v.Service.Retention
	if retaining(v) || annotations[names.AddressNameAnnotation] != "" || annotations[names.RetainAnnotation] != "" {
		storeRetention(annotations, retention)
	}
	if !retaining(v) {
		return
	}
	p.Withheld = slices.DeleteFunc(p.Withheld, func(key string) bool { return key == names.AddressNameAnnotation || key == names.RetainAnnotation })
	switch name := retention.ValidName(); {
	case name != retention.AddressName:
		p.note(names.InvalidRetention, "%s is ignored, since %q is not a valid label value: at most 63 letters, digits, '-', '_' and '.'", names.AddressNameAnnotation, retention.AddressName)
	case name != "" && v.Inventory.CountServicesWith(model.Claim{Kind: model.ByAddressName, Namespace: v.Service.Key.Namespace, Value: name}) > 1:
		p.note(names.AddressNameShared, "another Service of the namespace also has the %s %q, and only one can have a kept address; give each its own", names.AddressNameAnnotation, name)
	}
	if _, err := strconv.ParseBool(retention.Retain); err != nil && retention.Retain != "" {
		p.note(names.InvalidRetention, `%s is ignored, since %q is neither "true" nor "false"`, names.RetainAnnotation, retention.Retain)
	}
}

// mayRequest reports whether ip is the Service's to ask for: by policy, or because it has it or can move to it.
func mayRequest(v desired.View, ip netip.Addr) bool {
	return desired.Within(v.Rules().AllowedAddresses, ip) ||
		v.Twin != nil && retaining(v) && slices.Contains(model.HeldIPs(v.Twin), ip) ||
		ip.IsValid() && slices.ContainsFunc(v.Inventory.TwinsWith(model.AddressClaim(ip)), func(twin *corev1.Service) bool {
			return canMoveTo(v.Tenant, v.Service, twin)
		})
}

// keepReserved leaves a reservation where the operator put it, whatever its Service asks for.
func (p *Plan) keepReserved(v desired.View, r request) {
	r.record(p.Twin.Annotations, v.Adopting())
	pools := model.Pick(r.values, poolKeys)
	switch {
	case r.refusal.Exists():
		p.Refusal = r.refusal
	case !holdsAll(v.Twin, r.values), len(pools) > 0 && !placedAs(v.Twin, pools, v.Twin.Annotations):
		p.note(names.PlacementKept, "the load balancer keeps the address that the operator has reserved for it, instead of the requested %s", r.subject)
	}
}

// Provenance says that the twin got its address back, or why it did not. It is none for most twins.
func Provenance(twin *corev1.Service) desired.Cause {
	switch whyNot := names.Stored(twin, names.NotReturnedAnnotation); {
	case whyNot != "":
		return desired.Causef(names.AddressNotReturned, "%s", whyNot)
	case !desired.Inherited(twin) || len(twin.Status.LoadBalancer.Ingress) == 0:
		return desired.Cause{}
	case names.IsReserved(twin):
		return desired.Causef(names.AddressReturned, "the address %s is the one reserved for %s", addressList(twin), twin.Annotations[names.ReservedAnnotation])
	default:
		return desired.Causef(names.AddressReturned, "the address %s was kept from the earlier Service %s", addressList(twin), twin.Annotations[names.InheritedAnnotation])
	}
}

func addressList(twin *corev1.Service) string {
	return cmp.Or(text.List(desired.Addresses(twin.Status.LoadBalancer.Ingress), 4), "(not assigned yet)")
}

// parseIP returns the zero address for a field that is none.
func parseIP(field string) netip.Addr {
	ip, _ := netip.ParseAddr(strings.TrimSpace(field))
	return ip
}
