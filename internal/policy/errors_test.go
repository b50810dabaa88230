package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kvfleet/kvfleet/internal/policy/yamldoc"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

func wantError(t *testing.T, err error, prefix string) {
	t.Helper()
	if err == nil || !strings.HasPrefix(err.Error(), prefix) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got error %v, want one line that starts with %s", err, prefix)
	}
}

func TestBadPolicies(t *testing.T) {
	const twinLabel = "cluster.x-k8s.io/tenant-service-name"
	for _, test := range []struct{ section, entry, want string }{
		{"vms", "netwrk: a", `: unknown key "netwrk"`},
		{"vms", "{network: a, network: b}", `: duplicate key "network", first on line 5`},
		{"vms", "labels: {a: b, a: c}", `.labels: duplicate key "a"`},
		{"vms", "<<: {netwrk: a}", `: unknown key "netwrk"`},
		{"vms", "[a]: b", `: a key must be plain text`},
		{"vms", "[a]", `: want a mapping, got a list`},
		{"vms", "network: [a]", `.network: want text, got a list`},
		{"vms", "cidrs: 10.0.0.0/8", `.cidrs: want a list, got text`},
		{"vms", "cidrs: [10.0.0.0/8, 10.0.0.0/33]", `.cidrs[1]: "10.0.0.0/33" is not a CIDR`},
		{"vms", "cidrs: [10.0.0.1/8]",
			`.cidrs[0]: "10.0.0.1/8" has bits set past its length; the whole range is 10.0.0.0/8`},
		{"vms", `cidrs: ["::ffff:10.0.0.0/104"]`, `.cidrs[0]: "::ffff:10.0.0.0/104" is not a CIDR`},
		{"vms", "cidrs: [null]", `.cidrs[0]: want a value, got nothing`},
		{"vms", "labels: {}", `.labels: must not be empty`},
		{"vms", "labels: {a: }", `.labels.a: want a value, got nothing`},
		{"vms", "labels: {a b: c}", `.labels.a b: "a b" is not a valid key`},
		{"vms", `labels: {a: "b\nc"}`, `.labels.a: "b\nc" is not a valid label value`},
		{"vms", `namespace: ""`, `.namespace: "" is not a valid namespace`},
		{"vms", "namespace: {{.Name}}", `.namespace: want text, got a mapping; put quotes around a template`},
		{"vms", `namespace: "{{.Name"`, `.namespace: bad template over {{.Name}} and {{.Namespace}}: unclosed action`},
		{"vms", `namespace: "{{.UID}}"`, `.namespace: bad template over {{.Name}} and {{.Namespace}}: at <.UID>`},
		{"vms", `namespace: "{{.Name}}_vms"`,
			`.namespace: for tenant example-namespace/example, "example_vms" is not a valid namespace`},
		{"kubeconfig", "server: http://api", `.server: want https://HOST`},
		{"kubeconfig", "secretName: A", `.secretName: "A" is not a valid Secret name`},
		{"kubeconfig", "secretKey: a/b", `.secretKey: "a/b" is not a valid Secret key`},
		{"services", `allowedAnnotations: ["a["]`, `.allowedAnnotations[0]: "a[" is not a valid glob`},
		{"services", "allowedAddresses: [10.0.0.1-10.0.0.9]", `.allowedAddresses[0]: "10.0.0.1-10.0.0.9" is neither`},
		{"services", `allowedPools: ["*"]`, `.allowedPools[0]: "*" is not a valid pool name`},
		{"services", "infraClass: a b", `.infraClass: "a b" is not a valid loadBalancerClass`},
		{"services", "annotations: {kvfleet.io/x: a}", `.annotations.kvfleet.io/x: "kvfleet.io/x" cannot be forced`},
		{"services", "labels: {" + twinLabel + ": a}", ".labels." + twinLabel + `: "` + twinLabel + `" cannot be`},
		{"services", "maxLoadBalancers: -1", `.maxLoadBalancers: -1 is less than 0`},
		{"services", "maxLoadBalancers: 1.5", `.maxLoadBalancers: want a whole number, got a decimal number`},
		{"services", `maxLoadBalancers: "3"`, `.maxLoadBalancers: want a whole number, got text in quotes`},
		{"services", "maxLoadBalancers: 18446744073709551615", `.maxLoadBalancers: want a whole number`},
		{"services", "forceClusterPolicy: 1", `.forceClusterPolicy: want true or false, got a number`},
		{"services", "retainFor: 1d", `.retainFor: "1d" is not a duration`},
		{"services", "retainFor: [1h]", `.retainFor: want text, got a list`},
		{"services", "classes: {a b: {}}", `.classes.a b: "a b" is not a valid loadBalancerClass`},
		{"services", "classes: {a/b: {maxLoadBalancers: 1}}", `.classes.a/b: unknown key "maxLoadBalancers"`},
		{"services", "classes: {a/b: {allowedPools: [A]}}", `.classes.a/b.allowedPools[0]: "A" is not`},
		{"services", `"a\nb": 1`, `: unknown key "a\nb"`},
		{"endpoints", "warmUp: -1s", `.warmUp: "-1s" is not a duration`},
		{"endpoints", "local: Selector", `.local: "Selector" is not one of ["Pods" "External"]`},
		{"endpoints", "cluster: Pods", `.cluster: "Pods" is not one of`},
		{"limits", "nodes: 0", `.nodes: 0 is less than 1`},
		{"limits", "cacheBytes: 64m", `.cacheBytes: "64m" is not a size`},
		{"limits", "cacheBytes: 1e-999999999", `.cacheBytes: "1e-999999999" is not a size`},
		{"limits", "cacheBytes: 64MB", `.cacheBytes: "64MB" is not a size`},
	} {
		t.Run(test.entry, func(t *testing.T) {
			path := write(t, fmt.Sprintf("%sdefaults:\n  %s:\n    %s\n", header, test.section, test.entry))
			_, err := Load(Sources{File: path})
			wantError(t, err, path+": line 5: defaults."+test.section+test.want)
		})
	}
}

func TestBadFiles(t *testing.T) {
	aliasBomb := header + "overrides: [&o {namespace: a, policy: {nodes: {hostLabels: [" +
		strings.Repeat("a,", 50_000) + "]}}}" + strings.Repeat(",*o", 50_000) + "]"
	longAliases := header + "defaults: {nodes: {hostLabels: [&a " +
		strings.Repeat("a", 100_000) + strings.Repeat(", *a", 1000) + "]}}"
	for name, test := range map[string]struct{ content, want string }{
		"empty":           {"", `line 1: the file must have "apiVersion: kvfleet.io/v1alpha1" and "kind: Config"`},
		"another version": {"apiVersion: v1", `line 1: apiVersion: "v1" is not one of`},
		"another kind":    {"kind: Secret", `line 1: kind: "Secret" is not one of`},
		"syntax": {header + "defaults:\n\ttakeover: true",
			"line 4: found character that cannot start any token, such as a tab"},
		"no-break space": {"apiVersion:\u00a0v\nkind: Config",
			"line 2: mapping values are not allowed in this context; look at the indentation, and for a no-break"},
		"second document": {header + "---\n" + header, "line 4: a second document starts here"},
		"too large":       {header + strings.Repeat("#", yamldoc.MaxFileBytes), "the file is larger than 1 MiB"},
		"alias bomb":      {aliasBomb, "line 3: overrides[3].policy.nodes.hostLabels["},
		"alias cycle":     {header + "overrides: &o [*o]", "line 3: overrides[0]: want a mapping, got a list"},
		"merge cycle":     {header + "defaults: &d {<<: [*d, *d]}", `line 3: defaults: "<<" is nested more than 20`},
		"long aliases":    {longAliases, "line 3: defaults.nodes.hostLabels[41]: the file holds more than"},
		"too many keys": {header + "defaults: {" + repeat(10_001, "a%d") + "}",
			"line 3: defaults: more than 10000 keys"},
		"one line": {`{"overrides": [{"policy": {"takeover": true}}, {"policy": {"takeover": []}}]}`,
			"line 1: overrides[1].policy.takeover: want true or false"},
		"half discovery": {header + "discovery: {secretName: a}", "line 3: discovery: set both"},
		"no target":      {header + "overrides: [{policy: {}}]", "line 3: overrides[0]: set exactly one"},
		"two targets": {header + "overrides: [{namespace: a, tenant: a/b}]",
			"line 3: overrides[0]: set exactly one"},
		"bare tenant": {header + "overrides: [{tenant: a}]", `line 3: overrides[0].tenant: "a" is not a tenant`},
		"misplaced": {header + "overrides: [{namespace: a/b}]",
			`line 3: overrides[0].namespace: "a/b" matches no namespace`},
	} {
		t.Run(name, func(t *testing.T) {
			path := write(t, test.content)
			_, err := Load(Sources{File: path})
			wantError(t, err, path+": "+test.want)
		})
	}
}

func TestOtherBadSources(t *testing.T) {
	missing, templated := filepath.Join(t.TempDir(), "missing"), write(t, `infraLabels: {a: "{{.Name}}"}`)
	misspelt := write(t, "loadBalancer:\n  enable: true")
	for want, sources := range map[string]Sources{
		"open " + missing + ": no such file":                                {File: missing},
		`--allow-annotation: "[" is not a valid glob`:                       {AllowAnnotations: []string{"["}},
		misspelt + `: line 2: loadBalancer: unknown key "enable"`:           {CloudConfig: misspelt},
		templated + `: line 1: infraLabels.a: "{{.Name}}" is not a valid l`: {CloudConfig: templated},
	} {
		_, err := Load(sources)
		wantError(t, err, want)
	}
}

func TestPoliciesThatFailForOneTenant(t *testing.T) {
	path := write(t, header+`defaults: {vms: {namespace: "{{.Name}}"}}
overrides: [{tenant: team/wide, policy: {vms: {workerLabels: {cluster.x-k8s.io/cluster-name: blue}}}}]`)
	config := load(t, Sources{File: path})
	for name, want := range map[string]string{
		"a.b":  path + `: line 3: defaults.vms.namespace: for tenant team/a.b, "a.b" is not a valid namespace`,
		"wide": `vms.labels and vms.workerLabels give "cluster.x-k8s.io/cluster-name" different values`,
	} {
		_, err := config.Policy(tenant.ID{Namespace: "team", Name: name})
		wantError(t, err, want)
	}
}

func TestFaultsThatOnlyTheWholeShows(t *testing.T) {
	faults := load(t, Sources{File: write(t, header+`defaults: {vms: {namespace: "{{.Name}}", labels: {a: b}}}
overrides:
- {tenant: team/fine}
- {tenant: team/a.b}
- {namespace: "trial-*", policy: {vms: {workerLabels: {a: c}}}}`)}).Faults()
	if len(faults) != 2 {
		t.Fatalf("got %v, want two", faults)
	}
	wantError(t, faults[0], "the tenant team/a.b would be refused")
	wantError(t, faults[1], "the tenant trial-example/example would be refused: vms.labels and vms.workerLabels")
}

func TestFaultsUnderEveryKindOfGlob(t *testing.T) {
	examples := map[string]string{"team-?": "team-x", "team-[ab]": "team-a", "team-[0-9]*": "team-0example"}
	for glob, want := range examples {
		faults := load(t, Sources{File: write(t, header+`defaults: {vms: {labels: {a: b}}}
overrides: [{namespace: "`+glob+`", policy: {vms: {workerLabels: {a: c}}}}]`)}).Faults()
		if len(faults) != 1 {
			t.Errorf("%s: got %v, want one fault", glob, faults)
			continue
		}
		wantError(t, faults[0], "the tenant "+want+"/example would be refused")
	}
}

func TestNoErrorRepeatsACredential(t *testing.T) {
	const token = "s3cret"
	kubeconfig := "apiVersion: v1\nusers: [{user: {token: " + token + "}}]\n"
	for _, sources := range []Sources{
		{CloudConfig: write(t, "kubeconfig: |\n  "+strings.ReplaceAll(kubeconfig, "\n", "\n  "))},
		{CloudConfig: write(t, `kubeconfig: '{"users": [{"user": {"token": "`+token+`"}}]}'`)},
		{CloudConfig: write(t, "kubeconfig: {token: "+token+"}")},
		{CloudConfig: write(t, "namespace: "+strings.Repeat(token, 20))},
		{CloudConfig: write(t, kubeconfig)},
		{File: write(t, kubeconfig)},
		{File: write(t, token)},
		{File: write(t, header+"defaults: {kubeconfig: "+token+"}")},
		{File: write(t, header+"defaults: {kubeconfig: {server: 'https://admin:"+token+"@api'}}")},
	} {
		if _, err := Load(sources); err == nil || strings.Contains(err.Error(), token) {
			t.Errorf("%s: got the error %v", must(os.ReadFile(sources.File+sources.CloudConfig)), err)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(string(must(os.ReadFile("testdata/every-key.yaml"))))
	f.Fuzz(func(t *testing.T, content string) {
		path := write(t, content)
		config, err := Load(Sources{File: path})
		if err != nil {
			wantError(t, err, path+": ")
		} else if p, err := config.Policy(blue); err == nil && len(p.VMs.Labels) == 0 {
			t.Error("the policy selects every VM of the namespace")
		}
	})
}
