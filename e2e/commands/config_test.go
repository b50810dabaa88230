package commands

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func (f fleet) configFile(body string) string { return strings.TrimPrefix(f.Config(body), "--config=") }

func TestConfigCheckNeedsNoCluster(t *testing.T) {
	f := newFleet(t)
	for file, want := range map[string]struct {
		code int
		says string
	}{
		f.configFile("defaults: {takeover: true}"): {0, `"valid": true`},

		f.configFile("defaults:\n  takeovr: true"): {2, `line 4: defaults: unknown key \"takeovr\"`},

		f.configFile("defaults: {vms: {labels: {a: b}, workerLabels: {a: c}}}"): {2, "different values"},

		f.configFile("overrides: [{tenant: a/b, policy: {services: {retainFor: later}}}]"): {2, "not a duration"},
		f.configFile("") + ".missing": {1, "no such file"},
	} {
		result := f.Exec("config", "check", file, "-o", "json", "--kubeconfig=/nonexistent")
		if result.ExitCode != want.code || !strings.Contains(result.Stdout+result.Stderr, want.says) {
			t.Errorf("got %+v, want %+v", result, want)
		}
	}
	values := f.File("values.yaml", "config: {defaults: {vms: {labels: {a: b}}}}")
	grant := f.File("grant.yaml", `{apiVersion: kvfleet.io/v1alpha1, kind: TenantPolicy,
		metadata: {name: grant, namespace: team}, spec: {tenant: team/blue, policy: {vms: {workerLabels: {a: c}}}}}`)
	for _, test := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{values}, 0, "is valid"},
		{[]string{grant}, 0, "is valid"},
		{[]string{grant, "--lease-namespace=system"}, 2, "kvfleet reads only those in system"},
		{[]string{values, grant}, 2, "the tenant team/blue would be refused"},
	} {
		result := f.Exec(append([]string{"config", "check"}, test.args...)...)
		if result.ExitCode != test.code || !strings.Contains(result.Stdout, test.says) {
			t.Errorf("got %+v, want %+v", result, test)
		}
	}
	if result := f.Exec("config", "chek"); result.ExitCode != 1 {
		t.Errorf("a mistyped subcommand gives %+v", result)
	}
}

func TestAnEncodedKubeconfigIsNotShown(t *testing.T) {
	f := newFleet(t)
	encoded := base64.StdEncoding.EncodeToString([]byte("users: [{user: {token: secret}}]"))
	result := f.Exec("run", "--cloud-config="+f.File("cloud", "kubeconfig: "+encoded))
	namesTheKey := strings.Contains(result.Stderr, "kubeconfig: want the path")
	if result.ExitCode != 1 || strings.Contains(result.Stderr, encoded) || !namesTheKey {
		t.Errorf("got %+v", result)
	}
}

func TestCommandsFollowTheSettingsInForce(t *testing.T) {
	f := newFleet(t)
	tenant, bystander := f.NewTenant(1), f.NewTenant(0)
	web := tenant.NewService("web", func(s *corev1.Service) {
		s.Annotations = map[string]string{"metallb.io/address-pool": "public", "example.com/note": "x"}
	}).RunOn(tenant.VMs...)
	body := func(services string) string {
		return fmt.Sprintf("overrides: [{tenant: %s, policy: {services: {%s}}}]\n", tenant.ID(), services)
	}
	show, config := "config show "+tenant.ID(), f.MountConfig(body("allowedPools: [public]"))
	f.expect(show, 1, "no published settings")
	replica := f.Run(config.Flag(), "--allow-annotation=example.com/*", "--controllers=loadbalancer,endpoints")
	tenant.NewVM().Join(lab.Uninitialized) // a plan that assumed the node controller would change it
	f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs[0]),
		f.says(show, 0, `services.allowedPools overrides[0] ["public"]`,
			`services.allowedAnnotations --allow-annotation ["example.com/*"]`, "nodes.enabled built in true"))
	f.Eventually(f.says("explain "+nameOf(web), 0), f.says("plan "+tenant.ID(), 0, "0 risks, 0 changes"))
	f.expect("explain "+nameOf(web)+" "+f.Config(""), 2, "PoolNotAllowed")
	f.expect("plan "+tenant.ID()+" --controllers=node", 0, "providerID")

	f.expect("config diff "+f.configFile(body("allowedPools: [public]")), 0, "0 tenants would change, and 2 would not")
	relabelled := body("allowedPools: [public], labels: {team: a}")
	f.expect("config diff "+f.configFile(relabelled), 0, `services.labels.team: <none> -> "a"`,
		web.TwinName(), "label team <none> -> a", "1 tenant would change")
	f.expect("config diff "+f.configFile(body("allowedPools: []")), 2, "PoolNotAllowed")
	f.expect("config diff "+f.configFile("defaults: {vms: {namespace: elsewhere}}"), 2,
		"refused while it has twins", bystander.ID())
	f.expect("config diff -o json "+f.configFile(strings.Replace(relabelled, "[{", `[{namespace: "typo-*"}, {`, 1)), 2,
		`"unmatched": [ "overrides[0]: typo-*" ]`)

	values := f.File("values.yaml", "replicas: 3\nconfig:\n  "+relabelled)
	f.expect("config diff "+values, 0, `services.labels.team: <none> -> "a"`, "1 tenant would change")
	grant := func(namespace, id string) string {
		const manifest = `{apiVersion: kvfleet.io/v1alpha1, kind: TenantPolicy, metadata: {name: grant, namespace: %s},
			spec: {tenant: %s, policy: {services: {labels: {team: b}}}}}`
		return f.File("grant.yaml", fmt.Sprintf(manifest, namespace, id))
	}
	f.expect("config diff "+grant(lab.SystemNamespace, tenant.ID()), 0, "label team <none> -> b", "1 tenant would")
	f.expect("config diff "+grant(lab.SystemNamespace, "no/body"), 2, "TenantPolicy grant: no/body")
	f.expect("config diff "+values+" "+grant("elsewhere", tenant.ID()), 2, "in the namespace elsewhere", `-> "a"`)

	config.Set(body("allowedPool: []"))
	f.Eventually(f.says("status", 2, "FileInvalid", `unknown key "allowedPool"`),
		replica.Reports(1, "kvfleet_config_problems", "reason=FileInvalid"))
	f.expect(show, 2, `["public"]`, "FileInvalid")

	// A replica that starts now runs on the last good file, which alone allows the Service's pool.
	replica.Stop()
	replica = f.Run(config.Flag(), "--allow-annotation=example.com/*", "--controllers=loadbalancer,endpoints")
	later := tenant.NewService("later", func(s *corev1.Service) {
		s.Annotations = map[string]string{"metallb.io/address-pool": "public"}
	}).RunOn(tenant.VMs[0])
	f.Eventually(later.HasAddress, replica.Reports(1, "kvfleet_config_problems", "reason=FileInvalid"))

	tenant.Proxy.ResetRequests()
	config.Set(relabelled)
	f.Eventually(web.TwinHas(func(twin *corev1.Service) error {
		return lab.Equal("the label", twin.Labels["team"], "a")
	}))
	watches := tenant.Proxy.Requests().Where(func(r lab.Request) bool { return r.Verb == "watch" })
	f.Must(lab.Equal("watches opened again", watches, nil))
	f.Eventually(f.says("status", 0), f.says(show, 0, "services.labels.team"),
		replica.Reports(0, "kvfleet_config_problems"))
}
