package twinplan

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// setRetention stores on a served twin what parking needs to know of its Service, since the Service may be
// deleted without its finalizer. It stores nothing on a twin that retention has never applied to.
func (p *Plan) setRetention(v desired.View) {
	bind(p.Twin, v.Service)
	annotations, retention := p.Twin.Annotations, v.Service.Retention
	hasCopies := annotations[names.AddressNameAnnotation] != "" || annotations[names.RetainAnnotation] != ""
	if retentionApplies(v) || hasCopies {
		storeRetention(annotations, retention)
	}
	if !retentionApplies(v) {
		return
	}
	p.Withheld = slices.DeleteFunc(p.Withheld, func(key string) bool {
		return key == names.AddressNameAnnotation || key == names.RetainAnnotation
	})

	name := retention.ValidName()
	claim := model.Claim{Kind: model.ByAddressName, Namespace: v.Service.Key.Namespace, Value: name}
	switch {
	case name != retention.AddressName:
		p.note(names.InvalidRetention, "%s is ignored, since %q is not a valid label value: at most 63 letters, "+
			"digits, '-', '_' and '.'", names.AddressNameAnnotation, retention.AddressName)
	case name != "" && v.Inventory.CountServicesWith(claim) > 1:
		p.note(names.AddressNameShared, "another Service of the namespace also has the %s %q, and only one can "+
			"have a kept address; give each its own", names.AddressNameAnnotation, name)
	}
	if _, err := strconv.ParseBool(retention.Retain); err != nil && retention.Retain != "" {
		p.note(names.InvalidRetention, `%s is ignored, since %q is neither "true" nor "false"`,
			names.RetainAnnotation, retention.Retain)
	}
}

func storeRetention(annotations map[string]string, retention model.Retention) {
	desired.SetOrDelete(annotations, names.AddressNameAnnotation, retention.ValidName())
	delete(annotations, names.RetainAnnotation)
	if optsOut(retention.Retain) {
		annotations[names.RetainAnnotation] = "false"
	}
}

// bind stores the Service's UID on a twin whose name does not follow from it.
func bind(twin *corev1.Service, service *model.Service) {
	const uuidLength = 36
	uid := string(service.UID)
	switch {
	case twin.Name == service.Twin:
		uid = ""
	case len(uid) != uuidLength: // a forged UID may have any length
		uid = service.Twin[1:]
	}
	desired.SetOrDelete(twin.Annotations, names.ServiceUIDAnnotation, uid)
}

// rulesFor returns the settings for the class of the twin's last Service.
func rulesFor(t desired.Tenant, twin *corev1.Service) *policy.Services {
	rules, _ := t.Policy.Services.ForClass(names.Stored(twin, names.ClassAnnotation))
	return rules
}

func retentionIsOn(rules *policy.Services) bool {
	return rules.RetainFor > 0 || rules.RetainAfterOffboarding > 0
}

// retentionApplies reports whether retention is on for the view's Service, or its twin is reserved or inherited.
func retentionApplies(v desired.View) bool {
	if retentionIsOn(v.Rules()) {
		return true
	}
	return v.Twin != nil && (names.IsReserved(v.Twin) || desired.Inherited(v.Twin))
}

// optsOut reads the value of kvfleet.io/retain. A value that cannot be parsed keeps the address.
func optsOut(retain string) bool {
	keep, err := strconv.ParseBool(retain)
	return err == nil && !keep
}

// worthKeeping reports whether the twin has an address that its Service has not given up. A twin that was made
// by hand under another kind of name is not kept, since the cache would not find its slices.
func worthKeeping(twin *corev1.Service) bool {
	hasTwinName := names.TwinPrefix(twin.Name) == twin.Name
	return hasTwinName && hasAddress(twin) && !optsOut(names.Stored(twin, names.RetainAnnotation))
}
