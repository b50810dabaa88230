package install

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// tenantPolicy returns an object as a user would write it.
func tenantPolicy(t *testing.T, namespace, spec string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	must(t, yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: kvfleet.io/v1alpha1, kind: TenantPolicy, metadata: {namespace: %s, name: grant}, spec: %s}", namespace, spec), object))
	return object
}

func TestTenantPolicySchema(t *testing.T) {
	f := newFleet(t)
	f.Must(f.Lab.Infra.InstallTenantPolicies())
	create := func(spec string) error {
		return f.Lab.Infra.Create(t.Context(), tenantPolicy(t, f.Namespace, spec), client.DryRunAll, client.FieldValidation(metav1.FieldValidationStrict))
	}
	var file struct{ Defaults map[string]any }
	must(t, yaml.Unmarshal(readFile(t, "internal/policy/testdata/every-key.yaml"), &file))
	everyKey := tenantPolicy(t, f.Namespace, `{namespace: "team-*"}`)
	everyKey.Object["spec"].(map[string]any)["policy"] = file.Defaults
	want := fmt.Sprint(everyKey.Object["spec"])
	must(t, f.Lab.Infra.Create(t.Context(), everyKey, client.DryRunAll, client.FieldValidation(metav1.FieldValidationStrict)))
	if got := fmt.Sprint(everyKey.Object["spec"]); got != want {
		t.Errorf("the API server made\n%s\nof\n%s", got, want)
	}
	for spec, named := range map[string]string{
		"{}":                          "exactly one",
		"{tenant: a/b, namespace: a}": "exactly one",
		"{tenant: a}":                 "spec.tenant",
		"{namespace: a/b}":            "spec.namespace",
		"{tenant: a/b, policy: {services: {maxLoadbalancers: 1}}}":  "maxLoadbalancers",
		"{tenant: a/b, policy: {services: {maxLoadBalancers: -1}}}": "maxLoadBalancers",
		"{tenant: a/b, policy: {services: {retainFor: 1d}}}":        "retainFor",
		"{tenant: a/b, policy: {endpoints: {local: Selector}}}":     "local",
		"{tenant: a/b, policy: {vms: {labels: {}}}}":                "labels",
		"{tenant: a/b, policy: {vms: {cidrs: [lan]}}}":              "cidrs",
	} {
		if err := create(spec); !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), named) {
			t.Errorf("%s: got %v, want a refusal that names %s", spec, err, named)
		}
	}
}

func TestTenantPolicyUnderTheShippedRoles(t *testing.T) {
	f := newFleet(t)
	infra := f.Lab.Infra
	f.Must(infra.InstallTenantPolicies())
	tenant := f.NewTenant(1)
	web := tenant.NewService("web").RunOn(tenant.VMs...)
	config := f.Config("defaults: {services: {labels: {from: file, removed: file}}}")
	replica := f.Run(config)
	labelled := func(want string) lab.Check {
		return web.TwinHas(func(twin *corev1.Service) error {
			return lab.Equal("the labels", twin.Labels["from"]+","+twin.Labels["removed"], want)
		})
	}
	accepted := func(reason string) lab.Check {
		return lab.Has(infra, lab.SystemNamespace, "grant", func(p *v1alpha1.TenantPolicy) error {
			if c := meta.FindStatusCondition(p.Status.Conditions, v1alpha1.ConditionAccepted); c == nil || c.Reason != reason || c.ObservedGeneration != p.Generation {
				return fmt.Errorf("the condition is %+v, want %s", c, reason)
			}
			return nil
		})
	}
	edit := func(change func(*v1alpha1.Policy)) {
		lab.Edit(f, infra, lab.SystemNamespace, "grant", func(p *v1alpha1.TenantPolicy) { change(&p.Spec.Policy) })
	}
	f.Create(infra, tenantPolicy(t, f.Namespace, "{tenant: "+tenant.ID()+", policy: {services: {labels: {from: outside}}}}"))
	f.Eventually(labelled("file,file"), web.HasAddress, web.RoutesTo(tenant.VMs...))
	uninterrupted := web.Uninterrupted()

	grant := tenantPolicy(t, lab.SystemNamespace, "{tenant: "+tenant.ID()+", policy: {services: {labels: {from: object, removed: null}}}}")
	f.Create(infra, grant)
	t.Cleanup(func() { must(t, client.IgnoreNotFound(infra.Delete(f.Context(), grant))) })
	f.Eventually(labelled("object,"), accepted(v1alpha1.ReasonInForce))

	edit(func(p *v1alpha1.Policy) { p.VMs.Namespace = new("elsewhere") })
	f.Eventually(accepted(v1alpha1.ReasonVMNamespaceInUse))
	tenant.VMs[0].Migrate()
	f.Eventually(web.RoutesTo(tenant.VMs...))
	edit(func(p *v1alpha1.Policy) { p.VMs.Namespace = nil })
	f.Eventually(accepted(v1alpha1.ReasonInForce))

	// With the Lease gone too, only the status knows the accepted spec.
	edit(func(p *v1alpha1.Policy) { p.Services.Labels, p.VMs.CIDRs = nil, []string{"10.0.0.1/8"} })
	f.Eventually(accepted(v1alpha1.ReasonInvalid), replica.Reports(1, "kvfleet_config_problems", "reason=TenantPolicyInvalid"))
	replica.Stop()
	f.Delete(infra, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: lab.SystemNamespace, Name: f.Instance + "-settings"}})
	f.Infra.ResetRequests()
	replica = f.Run(config)
	f.Eventually(replica.HasTenants(1, "engaged"), lab.Has(infra, lab.SystemNamespace, f.Instance+"-settings", func(*coordinationv1.Lease) error { return nil }))
	f.Consistently(time.Second, labelled("object,"))
	f.Must(lab.Equal("writes after the restart", f.Infra.Requests().Without("leases", "events").Writes(), nil))
	f.Must(lab.Equal("forbidden requests", f.Infra.Denied(), nil))

	// A replica that loses the right must not take that for "no policies".
	replica.Stop()
	var rules []rbacv1.PolicyRule
	lab.Edit(f, infra, lab.SystemNamespace, "kvfleet", func(role *rbacv1.Role) {
		rules = slices.Clone(role.Rules)
		role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return rule.APIGroups[0] == "kvfleet.io" })
	})
	restore := func() {
		lab.Edit(f, infra, lab.SystemNamespace, "kvfleet", func(role *rbacv1.Role) { role.Rules = rules })
	}
	t.Cleanup(restore)
	replica = f.Run(config)
	f.Eventually(replica.Logged("TenantPolicies were in force"), replica.Healthy)
	f.Consistently(time.Second, labelled("object,"), replica.Reports(0, "kvfleet_shards_owned"), func() error {
		return lab.Equal("ready", replica.Ready() == nil, false)
	})
	restore()
	f.Delete(infra, grant)
	f.Eventually(replica.Ready, labelled("file,file"))
	f.Must(uninterrupted())
}
