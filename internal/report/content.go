package report

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// ThrottledMessage explains the reason Throttled.
const ThrottledMessage = "the tenant causes more writes than limits.writesPerSecond allows, so its changes are delayed"

var notInObjectName = regexp.MustCompile(`[^a-z0-9]`)

// Key returns the namespace and name of a tenant's report. A tenant's name is a label value, such as
// Shop_1, which an object's name cannot always be. That one becomes shop-1, with a hash to keep it unique.
func Key(infraID tenant.ID) types.NamespacedName {
	name := infraID.Name
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		valid := notInObjectName.ReplaceAllString(strings.ToLower(name), "-")
		name = strings.TrimLeft(fmt.Sprintf("%s-%.4x", valid, sha256.Sum256([]byte(name))), "-")
	}
	return types.NamespacedName{Namespace: infraID.Namespace, Name: name}
}

// Content returns what a tenant's report should say. Its condition has no time and no generation yet.
func Content(t status.Tenant, replica string) v1alpha1.TenantReportStatus {
	content := v1alpha1.TenantReportStatus{
		Conditions: []metav1.Condition{readyCondition(t)},
		Tenant:     t.ID,
		Replica:    replica,
		State:      string(t.State),
		Reason:     string(t.Reason),
		Message:    t.Message,
		Deleting:   t.Deleting,
		Connected:  t.Connected,
		Throttled:  t.Throttled,
		Services: v1alpha1.ServiceCounts{
			Total:   int32(t.Served + t.Pending + t.Refused),
			Served:  int32(t.Served),
			Pending: int32(t.Pending),
			Refused: int32(t.Refused),
			Dark:    int32(t.WithoutEndpoints.Total()),
		},
		VMs:     v1alpha1.VMCounts{Total: int32(t.VMs), Checked: int32(t.CheckedVMs)},
		Details: details(t.Services),
	}
	if !t.Connected && !t.LastSync.IsZero() {
		content.LastSyncTime = &metav1.Time{Time: t.LastSync}
	}
	if len(t.HeldVMs) > 0 {
		content.VMs.Held = map[string]int32{}
		for reason, count := range t.HeldVMs {
			content.VMs.Held[string(reason)] = int32(count)
		}
	}
	return content
}

// stateReasons are the reasons of the condition Ready for a tenant whose state comes with none.
var stateReasons = map[status.State]names.Reason{
	status.Connecting: names.Connecting,
	status.HandedBack: names.HandedBack,
	status.Departed:   names.Departed,
}

// readyCondition gives the tenant's own problem before those of its Services.
func readyCondition(t status.Tenant) metav1.Condition {
	condition := func(holds metav1.ConditionStatus, reason names.Reason, message string) metav1.Condition {
		return metav1.Condition{Type: v1alpha1.ConditionReady, Status: holds, Reason: string(reason), Message: message}
	}
	if t.State != status.Engaged {
		holds := metav1.ConditionFalse
		if t.State == status.Connecting && t.Reason == "" {
			holds = metav1.ConditionUnknown
		}
		reason := cmp.Or(t.Reason, stateReasons[t.State], names.NotServed)
		return condition(holds, reason, cmp.Or(t.Message, "the tenant's state is "+string(t.State)))
	}
	// A restored server has been read again, so nothing is left to mend.
	if t.Reason != "" && t.Reason != names.ServerRestored {
		return condition(metav1.ConditionFalse, t.Reason, t.Message)
	}
	if reason, message := serviceProblems(t); reason != "" {
		return condition(metav1.ConditionFalse, reason, message)
	}
	return condition(metav1.ConditionTrue, names.Served, "kvfleet serves the tenant")
}

// serviceProblems names the Services that have a problem. The reason is NoEndpoints if one of them is
// dark, and otherwise that of the first.
func serviceProblems(t status.Tenant) (reason names.Reason, message string) {
	if t.Services == nil {
		return "", ""
	}
	var troubled []string
	for _, service := range t.Services.Items {
		if len(service.Problems) > 0 {
			reason = cmp.Or(reason, service.Problems[0].Reason)
			troubled = append(troubled, fmt.Sprintf("%s (%s)", service.Name, service.Problems[0].Reason))
		}
	}
	if t.WithoutEndpoints.Total() > 0 {
		reason = names.NoEndpoints
	}
	return reason, "Services with a problem: " + text.List(troubled, 5)
}

// maxLeftOut bounds the size of a report. It counts the entries of all its Services together.
const maxLeftOut = 200

func details(services *status.Services) *v1alpha1.ServiceDetails {
	if services == nil {
		return nil
	}
	all := &v1alpha1.ServiceDetails{Omitted: int32(services.Omitted)}
	room := maxLeftOut
	for _, service := range services.Items {
		fitting := min(room, len(service.LeftOut))
		room -= fitting
		one := v1alpha1.ServiceReport{
			Name:    service.Name,
			Twin:    service.Twin,
			Omitted: int32(service.Omitted + len(service.LeftOut) - fitting),
		}
		for _, cause := range service.Problems {
			one.Problems = append(one.Problems, v1alpha1.Cause{Reason: string(cause.Reason), Message: cause.Message})
		}
		for _, skip := range service.LeftOut[:fitting] {
			cause := v1alpha1.Cause{Reason: string(skip.Reason), Message: skip.Message}
			one.LeftOut = append(one.LeftOut, v1alpha1.LeftOut{Node: skip.Node, VM: skip.VM, Cause: cause})
		}
		all.Services = append(all.Services, one)
	}
	return all
}
