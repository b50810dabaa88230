package settings

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// namespaceGuard refuses a new vms.namespace to a tenant that has twins, which would be left behind
// with endpoints that nothing follows. It lists the twins live, since a replica need not cache all.
type namespaceGuard struct {
	client   client.Reader
	instance string
	// watched is empty for all namespaces.
	watched []string
	// recheck is when to list again, or zero if nothing waits for that.
	recheck time.Time
}

func (g *namespaceGuard) due() bool { return !g.recheck.IsZero() && time.Now().After(g.recheck) }

// keep returns the KeptVMNamespaces for wanted, which has none yet. before may be nil.
func (g *namespaceGuard) keep(ctx context.Context, before, wanted *policy.Settings) (map[string]string, error) {
	if before == nil {
		return nil, nil
	}
	sameRules := slices.Equal(namespaceRules(before), namespaceRules(wanted))
	if sameRules && len(before.KeptVMNamespaces) == 0 {
		g.recheck = time.Time{}
		return nil, nil
	} else if sameRules && time.Now().Before(g.recheck) {
		return before.KeptVMNamespaces, nil
	}
	began := time.Now()
	twins, err := ListTwinNamespaces(ctx, g.client, g.instance, g.watched)
	g.recheck = time.Now().Add(min(max(2*time.Second, 20*time.Since(began)), time.Minute)) // a large fleet is listed seldom
	switch {
	case err != nil && sameRules:
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot tell whether a tenant may have its new vms.namespace")
		return before.KeptVMNamespaces, nil
	case err != nil:
		return nil, err
	}
	return twins.Keep(before, wanted), nil
}

// namespaceRules lists each place that sets vms.namespace, so that other changes need no list.
func namespaceRules(s *policy.Settings) (rules [][4]string) {
	add := func(kind string, o *v1alpha1.Override) {
		if namespace := o.Policy.VMs.Namespace; namespace != nil {
			rules = append(rules, [4]string{kind, ptr.Deref(o.Namespace, ""), ptr.Deref(o.Tenant, ""), *namespace})
		}
	}
	add("file", &v1alpha1.Override{Policy: s.File.Defaults})
	for i := range s.File.Overrides {
		add("file", &s.File.Overrides[i])
	}
	for i := range s.Objects {
		add("object", &s.Objects[i].Spec)
	}
	return rules
}

// TwinNamespaces holds the namespaces in which each tenant has twins with the mark, parked ones too.
type TwinNamespaces map[tenant.ID]sets.Set[string]

// ListTwinNamespaces reads the given namespaces, or all.
func ListTwinNamespaces(ctx context.Context, c client.Reader, instance string, namespaces []string) (TwinNamespaces, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	found := TwinNamespaces{}
	for _, namespace := range namespaces {
		for next, more := "", true; more; more = next != "" {
			page := kube.MetadataList(corev1.SchemeGroupVersion.WithKind("Service"))
			if err := c.List(ctx, page, client.InNamespace(namespace), client.MatchingLabels{names.InstanceLabel: instance}, client.Limit(500), client.Continue(next)); err != nil {
				return nil, fmt.Errorf("list the twins: %w", err)
			}
			for _, twin := range page.Items {
				if id, err := tenant.ParseID(twin.Annotations[names.TenantAnnotation]); err == nil {
					found[id] = found[id].Union(sets.New(twin.Namespace))
				}
			}
			next = page.Continue
		}
	}
	return found, nil
}

// Keep returns the KeptVMNamespaces for wanted, which has none yet. A tenant can keep only the
// namespace that it had before: anybody can write a Service that claims to be its twin.
func (t TwinNamespaces) Keep(before, wanted *policy.Settings) (kept map[string]string) {
	for id, in := range t {
		had, _ := before.VMNamespace(id)
		if gets, _ := wanted.VMNamespace(id); in.Has(had) && !in.Has(gets) {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[id.String()] = had
		}
	}
	return kept
}

// refuseNamespaces reports each namespace that is kept, also in the verdict of an object that asks for another.
func refuseNamespaces(s *policy.Settings, verdicts []verdict) (problems []Problem) {
	wanted := *s
	wanted.KeptVMNamespaces = nil
	for _, name := range slices.Sorted(maps.Keys(s.KeptVMNamespaces)) {
		id, _ := tenant.ParseID(name) // Keep wrote it
		gets, source := wanted.VMNamespace(id)
		message := fmt.Sprintf("vms.namespace %s is refused for the tenant %s while it has twins in %s", gets, id, s.KeptVMNamespaces[name])
		problems = append(problems, Problem{VMNamespaceInUse, source + ": " + message})
		for i := range verdicts {
			if v := &verdicts[i]; v.condition.Status == metav1.ConditionTrue && v.Source() == source {
				v.refuse(v1alpha1.ReasonVMNamespaceInUse, message+"; the other keys are in force")
			}
		}
	}
	return problems
}
