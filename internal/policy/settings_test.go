package policy

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const header = "apiVersion: kvfleet.io/v1alpha1\nkind: Config\n"

var blue = tenant.ID{Namespace: "team", Name: "blue"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, sources Sources) *Settings {
	t.Helper()
	config, err := Load(sources)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

// wantPolicy compares a tenant's policy with the built-in one after change.
func wantPolicy(t *testing.T, config *Settings, id tenant.ID, change func(*Policy)) {
	t.Helper()
	got, err := config.Policy(id)
	if err != nil {
		t.Fatal(err)
	}
	want := Default(id)
	change(want)
	if diff := cmp.Diff(want, got, cmp.Exporter(func(reflect.Type) bool { return true })); diff != "" {
		t.Errorf("policy of %s (-want +got):\n%s", id, diff)
	}
}

func convert[From, To any](list []From, each func(From) To) (converted []To) {
	for _, item := range list {
		converted = append(converted, each(item))
	}
	return converted
}

func globs(patterns ...string) []Glob {
	return convert(patterns, func(pattern string) Glob { return must(ParseGlob(pattern)) })
}

func cidrs(texts ...string) []netip.Prefix { return convert(texts, netip.MustParsePrefix) }

func everyKeyForBlue(p *Policy) {
	*p = Policy{
		Kubeconfig: Kubeconfig{
			SecretName: "blue-admin", SecretKey: "admin.svc",
			Server: "https://api.team.svc:6443", AllowedCIDRs: cidrs("10.96.0.0/12"),
		},
		VMs: VMs{
			Namespace:    "team-vms",
			Labels:       map[string]string{"example.com/cluster": "blue"},
			WorkerLabels: map[string]string{"example.com/worker": "true"},
			Network:      "tenant", CIDRs: cidrs("10.0.0.0/8", "fd00::/8"),
		},
		Services: Services{
			RetainFor: time.Hour, RetainAfterOffboarding: 90 * time.Second, MaxRetained: 6,
			TenantClass: "example.com/inner", InfraClass: "example.com/team",
			AllowedAnnotations: globs("example.com/*"),
			Annotations:        map[string]string{"metallb.io/address-pool": "team"},
			Labels:             map[string]string{"example.com/owner": "blue"},
			AllowedAddresses:   cidrs("192.0.2.7/32", "198.51.100.0/28", "2001:db8::1/128"),
			AllowedPools:       []string{"public", "blue"}, SourceRangesEnforced: true,
			MaxLoadBalancers: 0, MaxNodePorts: 7, AllocateNodePorts: new(false), ForceClusterPolicy: true,
		},
		Endpoints: Endpoints{Local: External, Cluster: BySelector, WarmUp: 2 * time.Second, AvoidMigrating: new(true)},
		Nodes:     Nodes{HostLabels: []string{"example.com/rack"}, VMILabels: []string{"example.com/pool"}},
		Limits: Limits{
			Services: 1, EndpointSlices: 2, Nodes: 3, CacheBytes: 3 << 19, ResponseBytes: 4096,
			WritesPerSecond: 4, WriteBurst: 5,
		},
		Takeover: true,
	}
	internal := p.Services
	internal.InfraClass, internal.AllowedAnnotations = "example.com/lan", nil
	internal.Annotations = map[string]string{"example.com/note": "😀"}
	internal.Labels = map[string]string{"example.com/owner": "blue", "example.com/zone": "team"}
	internal.AllowedAddresses, internal.AllowedPools = cidrs("10.1.0.0/16"), []string{"lan"}
	internal.SourceRangesEnforced = false
	p.Services.Classes = map[string]*Services{"example.com/internal": &internal}
}

func TestEveryKeyReachesThePolicyHoweverTheFileIsSaved(t *testing.T) {
	plain := string(must(os.ReadFile("testdata/every-key.yaml")))
	compact := must(yaml.YAMLToJSON([]byte(plain)))
	var tabbed bytes.Buffer
	if err := json.Indent(&tabbed, compact, "", "\t"); err != nil {
		t.Fatal(err)
	}
	escaped := strings.NewReplacer("/", `\/`, "😀", `\ud83d\ude00`).Replace(tabbed.String())
	inUTF16 := must(binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+escaped))))
	for name, content := range map[string]string{
		"JSON with escapes":     escaped,
		"JSON in UTF-16":        string(inUTF16),
		"plain":                 plain,
		"CRLF":                  strings.ReplaceAll(plain, "\n", "\r\n"),
		"BOM":                   "\ufeff" + plain,
		"comments":              "# top\n" + strings.ReplaceAll(plain, "\n", " # beside\n# below\n"),
		"document markers":      "# top\n---\n" + plain + "---\n",
		"JSON":                  string(compact),
		"JSON with tabs":        tabbed.String(),
		"JSON saved on Windows": "\ufeff" + strings.ReplaceAll(tabbed.String(), "\n", "\r\n"),
	} {
		t.Run(name, func(t *testing.T) {
			wantPolicy(t, load(t, Sources{File: write(t, content)}), blue, everyKeyForBlue)
		})
	}
}

func TestLayers(t *testing.T) {
	for _, test := range []struct {
		name, file, cloud string
		allow             []string
		want              func(*Policy)
	}{{
		name: "empty files and empty keys change nothing",
		file: "defaults:\n  vms:\n    labels:\noverrides:",
		want: func(*Policy) {},
	}, {
		name: "a tenant override wins over a namespace override wherever it stands, and a later one over an earlier",
		file: `
defaults: {limits: {services: 1, endpointSlices: 1, nodes: 1, writeBurst: 1}}
overrides:
- {tenant: team/blue, policy: {limits: {services: 4}}}
- {namespace: "*", policy: {limits: {services: 2, endpointSlices: 2, nodes: 2}}}
- {namespace: te*, policy: {limits: {services: 3, endpointSlices: 3}}}
- {namespace: tea, policy: {limits: {writeBurst: 9}}}
- {tenant: other/blue, policy: {limits: {writeBurst: 9}}}`,
		want: func(p *Policy) {
			p.Limits.Services, p.Limits.EndpointSlices, p.Limits.Nodes, p.Limits.WriteBurst = 4, 3, 2, 1
		},
	}, {
		name: "lists and VM labels are replaced, and empty values undo inherited ones",
		file: `
defaults:
  vms: {labels: {a: b}, network: lan}
  services: {allowedPools: [a], allowedAddresses: [192.0.2.1], infraClass: a/b}
  takeover: true
overrides:
- namespace: team
  policy:
    vms: {labels: {c: d}, workerLabels: {}, network: ""}
    services: {allowedPools: [b], allowedAddresses: [], infraClass: ""}
    takeover: false`,
		want: func(p *Policy) {
			p.VMs.Labels, p.VMs.WorkerLabels = map[string]string{"c": "d"}, nil
			p.Services.AllowedPools = []string{"b"}
		},
	}, {
		name: "forced annotations merge by key, and null removes one",
		file: `
defaults: {services: {annotations: {kept: a, changed: a, removed: a}}}
overrides: [{namespace: team, policy: {services: {annotations: {changed: b, removed: null, added: ""}}}}]`,
		want: func(p *Policy) {
			p.Services.Annotations = map[string]string{"kept": "a", "changed": "b", "added": ""}
		},
	}, {
		name: "text that looks like a number or a truth value stays as written",
		file: `
defaults: {services: {labels: {a: 1.10, b: no, c: 010, d: True, e: 2026-01-02, 1e3: 0x1F}}, takeover: yes}`,
		want: func(p *Policy) {
			p.Services.Labels = map[string]string{
				"a": "1.10", "b": "no", "c": "010", "d": "True", "e": "2026-01-02", "1e3": "0x1F",
			}
			p.Takeover = true
		},
	}, {
		name: "maxRetained follows maxLoadBalancers",
		file: "defaults: {services: {maxLoadBalancers: 80}}",
		want: func(p *Policy) { p.Services.MaxLoadBalancers, p.Services.MaxRetained = 80, 80 },
	}, {
		name: "classes merge by key and follow the tenant's settings, and null removes one",
		file: `
defaults: {services: {classes: {a/kept: {infraClass: a/b, labels: {x: null}}, a/removed: {}}}}
overrides:
- namespace: team
  policy: {services: {maxRetained: 1, labels: {x: z}, classes: {a/kept: {allowedPools: [c]}, a/removed: null}}}`,
		want: func(p *Policy) {
			p.Services.MaxRetained = 1
			kept := p.Services
			kept.InfraClass, kept.AllowedPools = "a/b", []string{"c"}
			p.Services.Labels, p.Services.Classes = map[string]string{"x": "z"}, map[string]*Services{"a/kept": &kept}
		},
	}, {
		name: "a template that an override replaces cannot fail",
		file: `
defaults: {vms: {namespace: '{{replace "blue" "_" .Name}}'}}
overrides: [{tenant: team/blue, policy: {vms: {namespace: team}}}]`,
		want: func(*Policy) {},
	}, {
		name: "an alias stands for its anchor",
		file: "overrides: [{namespace: other, policy: &shared {takeover: true}}, {namespace: team, policy: *shared}]",
		want: func(p *Policy) { p.Takeover = true },
	}, {
		name:  "the flag's globs join the defaults",
		file:  "defaults: {services: {allowedAnnotations: [a/*]}}",
		allow: []string{"b/*"},
		want:  func(p *Policy) { p.Services.AllowedAnnotations = globs("a/*", "b/*") },
	}, {
		name:  "an override replaces the flag's globs",
		file:  "overrides: [{namespace: team, policy: {services: {allowedAnnotations: []}}}]",
		allow: []string{"b/*"},
		want:  func(*Policy) {},
	}, {
		name: "the cloud config is the lowest layer",
		cloud: `
infraLabels: {a: cloud, b: cloud}
loadBalancer: {selectorless: true}
instancesV2: {zoneAndRegionEnabled: no}`,
		file: "defaults: {services: {labels: {b: file}}, endpoints: {local: Pods}}",
		want: func(p *Policy) {
			p.Services.Labels = map[string]string{"a": "cloud", "b": "file"}
			p.Endpoints.Cluster, p.Nodes.ZoneAndRegion = External, false
		},
	}, {
		name:  "with both selectorless and enableEPSController, kvfleet writes the slices",
		cloud: "loadBalancer: {selectorless: true, enableEPSController: true}",
		want:  func(p *Policy) { p.Endpoints.Local, p.Endpoints.Cluster = ByPods, ByNodes },
	}, {
		name:  "with selectorless alone, another controller does",
		cloud: "loadBalancer: {selectorless: true, enableEPSController: false}",
		want:  func(p *Policy) { p.Endpoints.Local, p.Endpoints.Cluster = External, External },
	}, {
		name: "a mapping's own keys win over those that it merges, and an earlier merge over a later",
		file: "defaults: {limits: {<<: [{nodes: 1, services: 1}, {services: 2, writeBurst: 2}], nodes: 3}}",
		want: func(p *Policy) { p.Limits.Nodes, p.Limits.Services, p.Limits.WriteBurst = 3, 1, 2 },
	}, {
		name:  "the cloud config's keys with no effect are accepted",
		cloud: "loadBalancer: {enableEPSController: true, creationPollInterval: 5, creationPollTimeout: 60}",
		want:  func(*Policy) {},
	}} {
		t.Run(test.name, func(t *testing.T) {
			sources := Sources{
				File: write(t, header+test.file), CloudConfig: write(t, test.cloud), AllowAnnotations: test.allow,
			}
			wantPolicy(t, load(t, sources), blue, test.want)
		})
	}
}

func TestAnOverrideDoesNotLeakToTheNextTenant(t *testing.T) {
	config := load(t, Sources{File: write(t, header+`
defaults: {services: {labels: {a: default}}}
overrides: [{tenant: team/blue, policy: {services: {labels: {a: blue}}}}]`)})
	for _, name := range []string{"blue", "default"} {
		wantPolicy(t, config, tenant.ID{Namespace: "team", Name: name}, func(p *Policy) {
			p.Services.Labels = map[string]string{"a": name}
		})
	}
}

func TestCloudConfigSettings(t *testing.T) {
	type settings struct {
		kubeconfig, namespace string
		noBalancers, noNodes  bool
	}
	for content, want := range map[string]settings{
		"":                                    {},
		"kubeconfig: /infra\nnamespace: team": {kubeconfig: "/infra", namespace: "team"},
		"loadBalancer: {enabled: false}":      {noBalancers: true},
		"instancesV2: {enabled: false}":       {noNodes: true},
	} {
		c := load(t, Sources{CloudConfig: write(t, content)})
		if got := (settings{c.Kubeconfig, c.Namespace, c.LoadBalancersDisabled, c.NodesDisabled}); got != want {
			t.Errorf("%q gives %+v, want %+v", content, got, want)
		}
	}
}

func TestDiscoveredTenant(t *testing.T) {
	config := load(t, Sources{File: "testdata/every-key.yaml"})
	if name, ok := config.DiscoveredTenant("cluster-x7", "admin-kubeconfig"); !ok || name != "x7" {
		t.Errorf("got %q, %v, want the tenant x7", name, ok)
	}
	for why, found := range map[string]func() (string, bool){
		"another Secret":  func() (string, bool) { return config.DiscoveredTenant("cluster-x7", "other") },
		"an invalid name": func() (string, bool) { return config.DiscoveredTenant("cluster--x", "admin-kubeconfig") },
		"no discovery":    func() (string, bool) { return load(t, Sources{}).DiscoveredTenant("team", "") },
	} {
		if name, ok := found(); ok {
			t.Errorf("%s announces the tenant %q", why, name)
		}
	}
}

func TestDefaults(t *testing.T) {
	want := &Policy{
		VMs: VMs{
			Namespace: "team", Labels: map[string]string{"cluster.x-k8s.io/cluster-name": "blue"},
			WorkerLabels: map[string]string{"cluster.x-k8s.io/role": "worker"},
		},
		Services: Services{
			Enabled: true, Classless: true,
			MaxLoadBalancers: 50, MaxNodePorts: 250, RetainFor: 15 * time.Minute, MaxRetained: 50,
		},
		Endpoints: Endpoints{
			Local: ByPods, Cluster: ByNodes, WarmUp: 3 * time.Second, HealthChecks: true, EndpointsObject: true,
		},
		Nodes:  Nodes{Enabled: true, ZoneAndRegion: true},
		Limits: Limits{20_000, 50_000, 10_000, 64 << 20, 32 << 20, 50, 1000},
	}
	if got := Default(blue); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestForClass(t *testing.T) {
	internal := &Services{InfraClass: "lan"}
	own := &Services{TenantClass: "outer", Classes: map[string]*Services{"internal": internal}}
	for class, want := range map[string]struct {
		settings *Services
		served   bool
	}{"": {own, false}, "outer": {own, true}, "internal": {internal, true}, "other": {own, false}} {
		if settings, served := own.ForClass(class); settings != want.settings || served != want.served {
			t.Errorf("class %q: got %+v, %v", class, settings, served)
		}
	}
}

// The commands read the settings as JSON, in which [] must still clear and null still remove.
func TestSettingsReadTheSameFromTheirJSON(t *testing.T) {
	var read Settings
	if err := json.Unmarshal(must(json.Marshal(load(t, Sources{File: "testdata/every-key.yaml"}))), &read); err != nil {
		t.Fatal(err)
	}
	wantPolicy(t, &read, blue, everyKeyForBlue)
}

func TestDescribeNamesTheSourceOfEachKey(t *testing.T) {
	cloud, file := write(t, "infraLabels: {a: b}"), write(t, header+`
defaults:
  services:
    allowedPools: ["{{.Name}}"]
    annotations: {gone: a}
    classes: {a/b: {infraClass: c}, a/gone: {infraClass: c}}
overrides:
- tenant: team/blue
  policy: {limits: {nodes: 1, services: 1}, services: {annotations: {gone: null}, classes: {a/gone: null}}}`)
	settings := load(t, Sources{AllowAnnotations: []string{"b/*"}, CloudConfig: cloud, File: file})
	for _, object := range [][2]string{
		{"a", `{"tenant": "team/blue", "policy": {"limits": {"writeBurst": 1, "writesPerSecond": 1}}}`},
		{"b", `{"tenant": "team/blue", "policy": {"limits": {"writeBurst": 2}}}`},
		{"c", `{"namespace": "t*", "policy": {"limits": {"nodes": 3, "writesPerSecond": 3}}}`},
	} {
		settings.Objects = append(settings.Objects, Object{Name: object[0], Spec: must(ParseSpec([]byte(object[1])))})
	}
	got := map[string]string{}
	for _, setting := range must(settings.Describe(blue)) {
		got[setting.Key] = string(setting.Value) + " from " + setting.Source
	}
	for key, want := range map[string]string{
		"vms.namespace":                      `"team" from built in`,
		"services.maxLoadBalancers":          `50 from built in`,
		"services.labels.a":                  `"b" from --cloud-config`,
		"services.allowedAnnotations":        `["b/*"] from --allow-annotation`,
		"services.allowedPools":              `["blue"] from defaults`,
		"services.classes.a/b.infraClass":    `"c" from defaults`,
		"services.classes.a/gone.infraClass": ``,
		"services.annotations.gone":          `null from overrides[0]`,
		"limits.services":                    `1 from overrides[0]`,
		"limits.nodes":                       `3 from TenantPolicy c`,
		"limits.writesPerSecond":             `1 from TenantPolicy a`,
		"limits.writeBurst":                  `2 from TenantPolicy b`,
	} {
		if got[key] != want {
			t.Errorf("%s is %s, want %s", key, got[key], want)
		}
	}
}
