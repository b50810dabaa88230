package policy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// repeat joins count copies of a format, each with its own number.
func repeat(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ", ")
}

func withTemplate(template string) string {
	return header + fmt.Sprintf("defaults: {services: {annotations: {a: %q}}}", template)
}

func TestTemplatesThatCouldTakeLongAreRefused(t *testing.T) {
	const (
		loops   = "a template must not use range"
		tooLong = "a function may take and return at most 1024 bytes"
		tooBig  = "the templates of one policy, with their results, are larger than 64 KiB"
	)
	doubling := func(function string) string {
		return `{{$a := "\\&%"}}` + strings.Repeat("{{$a = "+function+"}}", 60)
	}
	for name, test := range map[string]struct{ template, want string }{
		"a loop with output":      {"{{range 100000000000}}x{{end}}", loops},
		"a loop with no output":   {"{{range 100000000000}}{{end}}", loops},
		"a loop for one tenant":   {`{{if ne .Name "blue"}}{{else}}{{with 1}}{{range 9}}{{end}}{{end}}{{end}}`, loops},
		"recursion":               {`{{define "a"}}{{template "a"}}{{template "a"}}{{end}}{{template "a"}}`, loops},
		"recursion with no name":  {`{{template ""}}{{template ""}}`, loops},
		"only a definition":       {`{{define "a"}}x{{end}}`, loops},
		"doubling by print":       {doubling("print $a $a"), tooLong},
		"doubling by println":     {doubling("println $a $a"), tooLong},
		"doubling by printf":      {doubling(`printf "%[1]s%[1]s" $a`), tooLong},
		"doubling by replace":     {doubling(`replace "" $a $a`), tooLong},
		"doubling by js":          {doubling("js $a"), tooLong},
		"doubling by html":        {doubling("html $a $a"), tooLong},
		"doubling by urlquery":    {doubling("urlquery $a $a"), tooLong},
		"a great width":           {`{{printf "%999999d" 1}}`, tooLong},
		"a width in an argument":  {`{{printf "%*d" 999999 1}}`, tooLong},
		"a large result":          {`{{$a := printf "%999d" 1}}` + strings.Repeat("{{$a}}", 100), tooBig},
		"a large source":          {strings.Repeat("{{.Name}}", 10_000), tooBig},
		"a result that is binary": {`{{"\xff"}}`, "for tenant example-namespace/example, the value is not valid UTF-8"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := ParseFile("f", []byte(withTemplate(test.template)))
			wantError(t, err, "f: line 3: defaults.services.annotations.a: "+test.want)
		})
	}
}

func TestOrdinaryTemplatesWork(t *testing.T) {
	for template, want := range map[string]string{
		`{{printf "%s-%.2s-%03d%%" .Namespace .Name 7}}`:           "team-bl-007%",
		`{{if eq .Name "blue"}}a{{else}}b{{end}}`:                  "a",
		`{{with $n := .Name}}{{print $n "-" (slice $n 1)}}{{end}}`: "blue-lue",
		`{{.Name | replace "u" "oo" | trimPrefix "b"}}`:            "looe",
		`{{urlquery .}}`: "team%2Fblue",
	} {
		p := must(load(t, Sources{File: write(t, withTemplate(template))}).Policy(blue))
		if got := p.Services.Annotations["a"]; got != want {
			t.Errorf("%s gives %q, want %q", template, got, want)
		}
	}
}

func TestLimitsAreExact(t *testing.T) {
	for _, test := range []struct {
		key, body, entry string
		limit            int
	}{
		{"defaults.services.classes", "defaults: {services: {classes: {%s}}}", "c%d: {}", maxMapEntries},
		{"defaults.services.annotations", "defaults: {services: {annotations: {%s}}}", "a%d: x", maxMapEntries},
		{"defaults.services.labels", "defaults: {services: {labels: {%s}}}", "a%d: '{{.Name}}'", maxMapEntries},
		{"defaults.vms.labels", "defaults: {vms: {labels: {%s}}}", "a%d: x", maxMapEntries},
		{"defaults.services.allowedPools", "defaults: {services: {allowedPools: [%s]}}", "p%d", maxListItems},
		{"overrides", "overrides: [%s]", "{tenant: a/b%d}", maxOverrides},
	} {
		parse := func(count int) error {
			_, err := ParseFile("f", []byte(header+fmt.Sprintf(test.body, repeat(count, test.entry))))
			return err
		}
		if err := parse(test.limit); err != nil {
			t.Errorf("%s at its limit: %v", test.key, err)
		}
		wantError(t, parse(test.limit+1), fmt.Sprintf("f: line 3: %s: %d entries are more", test.key, test.limit+1))
	}
}

func TestLimitsHoldForLayersTogether(t *testing.T) {
	half := strings.Repeat("x", maxAnnotationBytes/2)
	twoLayers := func(first, second string) string {
		return "defaults: {services: {" + first + "}}\n" +
			"overrides: [{namespace: team, policy: {services: {" + second + "}}}]"
	}
	for body, want := range map[string]string{
		twoLayers("classes: {"+repeat(maxMapEntries, "c%d: {}")+"}", "classes: {more: {}}"):   "201 entries are more",
		twoLayers("annotations: {a: "+half+"}", "annotations: {b: "+half+"}"):                 "limit of 128 KiB",
		twoLayers("annotations: {a: "+half+"}", "classes: {c: {annotations: {b: "+half+"}}}"): "classes.c.annotations",
		"overrides: [" + repeat(maxMatches+1, "{namespace: '[t%d]*'}") + "]":                  "101 overrides",
	} {
		settings := load(t, Sources{File: write(t, header+body)})
		if _, err := settings.Policy(blue); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", body, err, want)
		}
		if namespace, _ := settings.VMNamespace(blue); namespace != "team" {
			t.Errorf("%.80s: the VMs of the refused tenant are in %q", body, namespace)
		}
		if _, err := settings.Policy(tenant.ID{Namespace: "other", Name: "blue"}); err != nil {
			t.Errorf("%.80s: another tenant is refused: %v", body, err)
		}
	}
}

func TestAnnotationsThatKubernetesWouldRefuse(t *testing.T) {
	const topology = "service.kubernetes.io/topology-"
	const ranges = "service.beta.kubernetes.io/load-balancer-source-ranges"
	for entries, want := range map[string]string{
		"a: " + strings.Repeat("x", 256<<10): ": 262145 bytes are more than the limit",
		"a/b/c: x":                           `.a/b/c: "a/b/c" is not a valid key`,
		ranges + ": '10.0.0.0/8, office'":    ": " + ranges + `: "office" is not a CIDR`,
		topology + "mode: Auto, " + topology + "aware-hints: Disabled": ": " + topology + "mode and",
	} {
		_, err := ParseFile("f", []byte(header+"defaults: {services: {annotations: {"+entries+"}}}"))
		wantError(t, err, "f: line 3: defaults.services.annotations"+want)
	}
}
