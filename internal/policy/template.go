package policy

import (
	"fmt"
	"strings"
	"text/template"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// exampleTenant is what templates are tried on when they are read, so that most faults show at once.
var exampleTenant = tenant.ID{Namespace: "example-namespace", Name: "example"}

// templateFuncs take the text last, as Helm's do, so that they work in a pipeline.
var templateFuncs = template.FuncMap{
	"trimPrefix": func(prefix, text string) string { return strings.TrimPrefix(text, prefix) },
	"trimSuffix": func(suffix, text string) string { return strings.TrimSuffix(text, suffix) },
	"replace":    func(from, to, text string) string { return strings.ReplaceAll(text, from, to) },
}

// render returns a template's text for one tenant, and whether that is valid.
func render(source string, id tenant.ID, valid check) (string, error) {
	if !strings.Contains(source, "{{") {
		return source, valid(source)
	}
	var text strings.Builder
	parsed, err := template.New("").Funcs(templateFuncs).Parse(source)
	if err == nil {
		err = parsed.Execute(&text, id)
	}
	if err != nil {
		// The template's own name and line would be mistaken for the file's.
		_, cause, _ := strings.Cut(strings.TrimPrefix(err.Error(), "template: "), ": ")
		cause = strings.TrimPrefix(strings.Join(strings.Fields(cause), " "), `executing "" `)
		return "", fmt.Errorf("bad template over {{.Name}} and {{.Namespace}}: %s", cause)
	}
	if err := valid(text.String()); err != nil {
		return text.String(), fmt.Errorf("for tenant %s, %w", id, err)
	}
	return text.String(), nil
}
