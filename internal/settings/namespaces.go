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

// namespaceGuard refuses a new vms.namespace for a tenant that has twins, since nothing would update the
// endpoints of the twins in the old namespace. It lists twins from the API server, because a replica
// caches only those of its own shards.
type namespaceGuard struct {
	client   client.Reader
	instance string
	// namespaces is empty for all.
	namespaces []string
	// nextList is when to list the twins again. It is zero if no change is waiting for twins to go.
	nextList time.Time
}

func (g *namespaceGuard) listIsDue() bool {
	return !g.nextList.IsZero() && time.Now().After(g.nextList)
}

// keptNamespaces returns the KeptVMNamespaces for the wanted settings, which have none yet. before is nil
// if no earlier settings are known.
func (g *namespaceGuard) keptNamespaces(
	ctx context.Context, before, wanted *policy.Settings,
) (map[string]string, error) {
	if before == nil {
		return nil, nil
	}
	sameRules := slices.Equal(namespaceRules(before), namespaceRules(wanted))
	if sameRules && len(before.KeptVMNamespaces) == 0 {
		g.nextList = time.Time{}
		return nil, nil
	}
	if sameRules && time.Now().Before(g.nextList) {
		return before.KeptVMNamespaces, nil
	}

	began := time.Now()
	twins, err := ListTwinNamespaces(ctx, g.client, g.instance, g.namespaces)
	// Spend about a twentieth of the time on listing, so that a large fleet is listed less often.
	interval := min(max(2*time.Second, 20*time.Since(began)), time.Minute)
	g.nextList = time.Now().Add(interval)
	switch {
	case err != nil && sameRules:
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot tell whether a tenant may have its new vms.namespace")
		return before.KeptVMNamespaces, nil
	case err != nil:
		return nil, err
	}
	return twins.KeptVMNamespaces(before, wanted), nil
}

// namespaceRule is one place that sets vms.namespace.
type namespaceRule struct {
	inFile                                   bool
	matchNamespace, matchTenant, vmNamespace string
}

// namespaceRules lists those places. While they stay the same, the twins need not be listed.
func namespaceRules(s *policy.Settings) (rules []namespaceRule) {
	add := func(inFile bool, o *v1alpha1.Override) {
		if template := o.Policy.VMs.Namespace; template != nil {
			rules = append(rules, namespaceRule{inFile, ptr.Deref(o.Namespace, ""), ptr.Deref(o.Tenant, ""), *template})
		}
	}
	add(true, &v1alpha1.Override{Policy: s.File.Defaults})
	for i := range s.File.Overrides {
		add(true, &s.File.Overrides[i])
	}
	for i := range s.Objects {
		add(false, &s.Objects[i].Spec)
	}
	return rules
}

// TwinNamespaces holds the namespaces in which each tenant has twins with the mark, including parked ones.
type TwinNamespaces map[tenant.ID]sets.Set[string]

// ListTwinNamespaces lists an installation's twins in the given namespaces, or in all if there are none.
func ListTwinNamespaces(
	ctx context.Context, c client.Reader, instance string, namespaces []string,
) (TwinNamespaces, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	found := TwinNamespaces{}
	for _, namespace := range namespaces {
		if err := found.add(ctx, c, instance, namespace); err != nil {
			return nil, fmt.Errorf("list the twins: %w", err)
		}
	}
	return found, nil
}

func (t TwinNamespaces) add(ctx context.Context, c client.Reader, instance, namespace string) error {
	options := &client.ListOptions{Namespace: namespace, Limit: 500}
	for {
		page := kube.MetadataList(corev1.SchemeGroupVersion.WithKind("Service"))
		if err := c.List(ctx, page, options, client.MatchingLabels{names.InstanceLabel: instance}); err != nil {
			return err
		}
		for _, twin := range page.Items {
			if id, err := tenant.ParseID(twin.Annotations[names.TenantAnnotation]); err == nil {
				t[id] = t[id].Union(sets.New(twin.Namespace))
			}
		}
		if page.Continue == "" {
			return nil
		}
		options.Continue = page.Continue
	}
}

// KeptVMNamespaces returns that field for the wanted settings, which have none yet. A tenant can keep only
// the namespace that it had before, since anyone can write a Service that claims to be its twin.
func (t TwinNamespaces) KeptVMNamespaces(before, wanted *policy.Settings) map[string]string {
	kept := map[string]string{}
	for id, withTwins := range t {
		oldNamespace, _ := before.VMNamespace(id)
		newNamespace, _ := wanted.VMNamespace(id)
		if withTwins.Has(oldNamespace) && !withTwins.Has(newNamespace) {
			kept[id.String()] = oldNamespace
		}
	}
	if len(kept) == 0 {
		return nil
	}
	return kept
}

// reportKeptNamespaces returns a problem for each tenant that keeps its old namespace, and sets it on the
// TenantPolicy that asks for the new one.
func reportKeptNamespaces(s *policy.Settings, reviews []*review) (problems []Problem) {
	wanted := *s
	wanted.KeptVMNamespaces = nil
	for _, name := range slices.Sorted(maps.Keys(s.KeptVMNamespaces)) {
		id, _ := tenant.ParseID(name) // the keys are valid IDs
		newNamespace, source := wanted.VMNamespace(id)
		message := fmt.Sprintf("vms.namespace %s is refused for the tenant %s while it has twins in %s",
			newNamespace, id, s.KeptVMNamespaces[name])
		problems = append(problems, Problem{VMNamespaceInUse, source + ": " + message})
		for _, r := range reviews {
			if r.isAccepted() && r.Source() == source {
				r.setNotAccepted(v1alpha1.ReasonVMNamespaceInUse, message+"; the other keys are in force")
			}
		}
	}
	return problems
}
