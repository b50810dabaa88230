package policy

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

func manifest(name, namespace, spec string) string {
	return "apiVersion: kvfleet.io/v1alpha1\nkind: TenantPolicy\n" +
		"metadata: {name: " + name + ", namespace: " + namespace + "}\nspec: " + spec + "\n"
}

func indent(text string) string { return "  " + strings.ReplaceAll(text, "\n", "\n  ") + "\n" }

func propose(t *testing.T, files ...string) *Proposal {
	t.Helper()
	proposal := &Proposal{}
	for _, content := range files {
		if err := proposal.Add("f", []byte(content)); err != nil {
			t.Fatal(err)
		}
	}
	return proposal
}

func TestEveryKindOfProposedFile(t *testing.T) {
	const quota = "{services: {maxLoadBalancers: 7}}"
	object := manifest("grant", "system", "{tenant: team/blue, policy: "+quota+"}")
	for name, content := range map[string]string{
		"a config file":      header + "defaults: " + quota,
		"values":             "replicas: 3\nconfig:\n  defaults: " + quota,
		"values with a kind": "config:\n" + indent(header+"defaults: "+quota),
		"values in JSON":     `{"config": {"defaults": {"services": {"maxLoadBalancers": 7}}}}`,
		"values that merge":  "global: {base: &base " + quota + "}\nconfig: {defaults: {<<: *base}}",
		"a manifest":         object,
		"among other kinds":  "apiVersion: v1\nkind: Secret\n---\n" + object + "---\n",
		"a list":             "apiVersion: v1\nkind: List\nitems:\n-\n" + indent(object+"status: {conditions: []}"),
	} {
		t.Run(name, func(t *testing.T) {
			wantPolicy(t, propose(t, content).ApplyTo(Settings{}), blue, func(p *Policy) {
				p.Services.MaxLoadBalancers, p.Services.MaxRetained = 7, 7
			})
		})
	}
}

func TestBadProposedFiles(t *testing.T) {
	labels := func(entry string) string { return "{services: {labels: {" + entry + "}}}" }
	values := func(policy string) string { return "replicas: 3\nconfig:\n  defaults: " + policy }
	object := func(policy string) string { return manifest("a", "b", "{tenant: a/b, policy: "+policy+"}") }
	for _, test := range []struct{ content, want string }{
		{"# nothing", "the file is empty"},
		{"apiVersion: v1\nkind: Secret", "line 1: this is not a config file"},
		{"colour: blue", `line 1: want "apiVersion: kvfleet.io/v1alpha1" with`},
		{"defaults: {}", `line 1: the file must have "apiVersion`},
		{values("{takeovr: true}"), `line 3: config.defaults: unknown key "takeovr"`},
		{values("{vms: {cidrs: [lan]}}"), `line 3: config.defaults.vms.cidrs[0]: "lan" is not a CIDR`},
		{values(labels("a: 1.10")), "line 3: config.defaults.services.labels.a: Helm would not read this as"},
		{values(labels("a: no")), "line 3: config.defaults.services.labels.a: Helm would not read this as"},
		{values(labels("on: a")), "line 3: config.defaults.services.labels.on: Helm would change this key"},
		{"config:\ndefaults: {}", "line 2: defaults: the chart has no such value"},
		{"replicas: 3\nconfg: {}", "line 2: confg: the chart has no such value"},
		{"config: {}\nconfig: {}", "line 2: config: duplicate key"},
		{object("{takeovr: true}"), `line 4: spec.policy: unknown key "takeovr"`},
		{object(labels("a: 1")), "line 4: spec.policy.services.labels.a: kubectl would not read this as"},
		{object("{takeover: 'yes'}"), "line 4: spec.policy.takeover: want true or false, got text in quotes"},
		{object("{}") + "policy: {}", `line 1: unknown key "policy" beside spec`},
		{object("{}") + "---\n" + object("{}"), "line 6: TenantPolicy a is given twice"},
		{strings.Replace(object("{}"), "TenantPolicy", "Tenantpolicy", 1), `line 1: want "apiVersion`},
		{manifest("A", "b", "{tenant: a/b}"), `line 3: metadata.name: "A" is not a valid name`},
		{manifest("a", "b", ""), "line 4: spec: set exactly one of namespace and tenant"},
	} {
		wantError(t, new(Proposal).Add("f", []byte(test.content)), "f: "+test.want)
	}
	wantError(t, propose(t, header).Add("g", []byte("config: {}")), "g: line 1: f holds the config already")
}

func TestAProposalReplacesOnlyWhatItHolds(t *testing.T) {
	const limit = "{tenant: team/blue, policy: {limits: "
	present := propose(t,
		header+"defaults: {limits: {nodes: 1}}",
		manifest("kept", "", limit+"{services: 1}}}"),
		manifest("replaced", "", limit+"{writeBurst: 1, endpointSlices: 1}}}"),
	).ApplyTo(Settings{})

	proposal := propose(t,
		manifest("replaced", "system", limit+"{writeBurst: 2, cacheBytes: 4096}}}"),
		manifest("kept", "elsewhere", limit+"{services: 2}}}"),
		manifest("idle", "", "{namespace: nobody}"),
	)
	want := []string{"TenantPolicy kept is in the namespace elsewhere, and kvfleet reads only those in system"}
	if got := proposal.RemoveMisplaced("system"); !slices.Equal(got, want) {
		t.Errorf("misplaced: %q", got)
	}
	unmatched := proposal.Unmatched(sets.New(blue))
	if !slices.Equal(unmatched, []string{"TenantPolicy idle: nobody"}) {
		t.Errorf("unmatched: %q", unmatched)
	}
	wantPolicy(t, proposal.ApplyTo(*present), blue, func(p *Policy) {
		p.Limits.Nodes, p.Limits.Services, p.Limits.WriteBurst, p.Limits.CacheBytes = 1, 1, 2, 4096
	})
	// Values with no config install an empty config file.
	wantPolicy(t, propose(t, "replicas: 3").ApplyTo(*present), blue, func(p *Policy) {
		p.Limits.Services, p.Limits.WriteBurst, p.Limits.EndpointSlices = 1, 1, 1
	})
}

func TestTheChartsValuesAreKnown(t *testing.T) {
	propose(t, string(must(os.ReadFile("../../config/chart/values.yaml"))))
	var schema struct{ Properties map[string]json.RawMessage }
	if err := json.Unmarshal(must(os.ReadFile("../../config/chart/values.schema.json")), &schema); err != nil {
		t.Fatal(err)
	}
	for key := range schema.Properties {
		if !slices.Contains(chartKeys, key) {
			t.Errorf("add the chart's value %q to chartKeys", key)
		}
	}
}
