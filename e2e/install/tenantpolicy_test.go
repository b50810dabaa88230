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
	const manifest = `{apiVersion: kvfleet.io/v1alpha1, kind: TenantPolicy,
		metadata: {namespace: %s, name: grant}, spec: %s}`
	object := &unstructured.Unstructured{}
	must(t, yaml.Unmarshal(fmt.Appendf(nil, manifest, namespace, spec), object))
	return object
}

func TestTenantPolicySchema(t *testing.T) {
	f := newFleet(t)
	f.Must(f.Lab.Infra.InstallTenantPolicies())
	var file struct{ Defaults map[string]any }
	must(t, yaml.Unmarshal(readFile(t, "internal/policy/testdata/every-key.yaml"), &file))

	// kubectl asks for strict validation. Most other clients ask for none.
	for _, validation := range []client.FieldValidation{metav1.FieldValidationStrict, ""} {
		create := func(object client.Object) error {
			return f.Lab.Infra.Create(t.Context(), object, client.DryRunAll, validation)
		}
		everyKey := tenantPolicy(t, f.Namespace, `{namespace: "team-*"}`)
		must(t, unstructured.SetNestedMap(everyKey.Object, file.Defaults, "spec", "policy"))
		want := fmt.Sprint(everyKey.Object["spec"])
		must(t, create(everyKey))
		if got := fmt.Sprint(everyKey.Object["spec"]); got != want {
			t.Errorf("the API server made\n%s\nof\n%s", got, want)
		}
		must(t, create(tenantPolicy(t, f.Namespace, "{tenant: a/b, policy: {takeover: null, services: {}}}")))

		const unknown = "has an unknown key; the known keys are "
		withPolicy := func(policy string) string { return "{tenant: a/b, policy: " + policy + "}" }
		for _, test := range []struct{ spec, want string }{
			{"{}", "exactly one"},
			{"{tenant: a/b, namespace: a}", "exactly one"},
			{"{tenant: a}", "spec.tenant"},
			{"{namespace: a/b}", "spec.namespace"},
			{"{tenant: a/b}, policy: {}", unknown + "apiVersion"},
			{"{namespace: a, polcy: {}}", unknown + "namespace, policy, tenant"},
			{withPolicy("{takeovr: true}"), unknown + "endpoints"},
			{withPolicy("{services: {maxLoadbalancers: 1}}"), "spec.policy.services: "},
			{withPolicy("{services: {classes: {a/b: {infraClass: c, anotations: {}}}}}"), unknown + "allowedAddresses"},
			{withPolicy("{services: {maxLoadBalancers: -1}}"), "maxLoadBalancers"},
			{withPolicy("{services: {retainFor: 1d}}"), "retainFor"},
			{withPolicy("{endpoints: {local: Selector}}"), "local"},
			{withPolicy("{vms: {labels: {}}}"), "labels"},
			{withPolicy("{vms: {cidrs: [lan]}}"), "cidrs"},
		} {
			err := create(tenantPolicy(t, f.Namespace, test.spec))
			if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), test.want) {
				t.Errorf("%s, validation %q: got %v, want a refusal with %q", test.spec, validation, err, test.want)
			}
		}
	}
}

// hasCondition checks the reason of a condition of the TenantPolicy "grant".
func hasCondition(infra *lab.Server, namespace, conditionType, reason string) lab.Check {
	return lab.Has(infra, namespace, "grant", func(p *v1alpha1.TenantPolicy) error {
		condition := meta.FindStatusCondition(p.Status.Conditions, conditionType)
		if condition == nil || condition.Reason != reason {
			return fmt.Errorf("the condition %s is %+v, want %s", conditionType, condition, reason)
		}
		if reason == v1alpha1.ReasonNotRead {
			return nil
		}
		return lab.Equal("the observed generation", condition.ObservedGeneration, p.Generation)
	})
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
		return hasCondition(infra, lab.SystemNamespace, v1alpha1.ConditionAccepted, reason)
	}
	matched := func(reason string) lab.Check {
		return hasCondition(infra, lab.SystemNamespace, v1alpha1.ConditionMatched, reason)
	}
	withLabels := func(namespace, labels string) *unstructured.Unstructured {
		return tenantPolicy(t, namespace, "{tenant: "+tenant.ID()+", policy: {services: {labels: "+labels+"}}}")
	}
	settingsLease := &coordinationv1.Lease{}
	settingsLease.Namespace, settingsLease.Name = lab.SystemNamespace, f.Instance+"-settings"
	published := lab.Has(infra, lab.SystemNamespace, settingsLease.Name, func(*coordinationv1.Lease) error {
		return nil
	})
	edit := func(change func(*v1alpha1.Policy)) {
		lab.Edit(f, infra, lab.SystemNamespace, "grant", func(p *v1alpha1.TenantPolicy) { change(&p.Spec.Policy) })
	}
	f.Create(infra, withLabels(f.Namespace, "{from: outside}"))
	f.Eventually(labelled("file,file"), web.HasAddress, web.RoutesTo(tenant.VMs...))
	f.Must(hasCondition(infra, f.Namespace, v1alpha1.ConditionAccepted, v1alpha1.ReasonNotRead)())
	uninterrupted := web.Uninterrupted()

	grant := withLabels(lab.SystemNamespace, "{from: object, removed: null}")
	f.Create(infra, grant)
	t.Cleanup(func() { must(t, client.IgnoreNotFound(infra.Delete(f.Context(), grant))) })
	f.Eventually(labelled("object,"), accepted(v1alpha1.ReasonInForce), matched(v1alpha1.ReasonTenantFound))

	applyTo := func(id string) {
		lab.Edit(f, infra, lab.SystemNamespace, "grant", func(p *v1alpha1.TenantPolicy) { p.Spec.Tenant = &id })
	}
	applyTo(tenant.ID() + "-mistyped")
	f.Eventually(accepted(v1alpha1.ReasonInForce), matched(v1alpha1.ReasonNoTenant))
	applyTo(tenant.ID())
	f.Eventually(labelled("object,"), matched(v1alpha1.ReasonTenantFound))

	edit(func(p *v1alpha1.Policy) { p.VMs.Namespace = new("elsewhere") })
	f.Eventually(accepted(v1alpha1.ReasonVMNamespaceInUse))
	tenant.VMs[0].Migrate()
	f.Eventually(web.RoutesTo(tenant.VMs...))
	edit(func(p *v1alpha1.Policy) { p.VMs.Namespace = nil })
	f.Eventually(accepted(v1alpha1.ReasonInForce))

	// With the Lease gone too, only the status knows the accepted spec.
	edit(func(p *v1alpha1.Policy) { p.Services.Labels, p.VMs.CIDRs = nil, []string{"10.0.0.1/8"} })
	f.Eventually(accepted(v1alpha1.ReasonInvalid),
		replica.Reports(1, "kvfleet_config_problems", "reason=TenantPolicyInvalid"))
	replica.Stop()
	f.Delete(infra, settingsLease)
	f.Infra.ResetRequests()
	replica = f.Run(config)
	f.Eventually(replica.HasTenants(1, "engaged"), published)
	f.Consistently(time.Second, labelled("object,"))
	writes := f.Infra.Requests().Without("leases", "events", "tenantreports", "tenantreports/status").Writes()
	f.Must(lab.Equal("writes after the restart", writes, nil))
	f.Must(lab.Equal("forbidden requests", f.Infra.Denied(), nil))

	// A replica that loses the right must not take that for "no policies".
	replica.Stop()
	var rules []rbacv1.PolicyRule
	lab.Edit(f, infra, lab.SystemNamespace, "kvfleet", func(role *rbacv1.Role) {
		rules = slices.Clone(role.Rules)
		role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
			return slices.Contains(rule.Resources, "tenantpolicies")
		})
	})
	restore := func() {
		lab.Edit(f, infra, lab.SystemNamespace, "kvfleet", func(role *rbacv1.Role) { role.Rules = rules })
	}
	t.Cleanup(restore)
	replica = f.Run(config)
	f.Eventually(replica.Logged("Serving no tenant until the policies are read"), replica.Healthy)
	f.Consistently(time.Second, labelled("object,"), replica.Reports(0, "kvfleet_shards_owned"), func() error {
		return lab.Equal("ready", replica.Ready() == nil, false)
	})
	restore()
	f.Delete(infra, grant)
	f.Eventually(replica.Ready, labelled("file,file"))
	f.Must(uninterrupted())
}
