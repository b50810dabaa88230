package policy

import (
	"fmt"
	"strings"
	"text/template"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// exampleTenant is what templates are tried on when they are read, so that most faults stop the start.
var exampleTenant = tenant.ID{Namespace: "example-namespace", Name: "example"}

// templateFuncs take the text last, as Helm's do, so that they work in a pipeline.
var templateFuncs = template.FuncMap{
	"trimPrefix": func(prefix, text string) string { return strings.TrimPrefix(text, prefix) },
	"trimSuffix": func(suffix, text string) string { return strings.TrimSuffix(text, suffix) },
	"replace":    func(from, to, text string) string { return strings.ReplaceAll(text, from, to) },
}

type checkedText interface {
	~string
	validator
}

// templated is text that may depend on the tenant, and must come out as a valid T.
type templated[T checkedText] struct {
	literal  string
	template *template.Template
	at       position
}

func (t *templated[T]) UnmarshalText(source []byte) error {
	if !strings.Contains(string(source), "{{") {
		t.literal = string(source)
		return T(source).validate()
	}
	var err error
	if t.template, err = template.New("").Funcs(templateFuncs).Parse(string(source)); err != nil {
		return templateError(err)
	}
	_, err = t.execute(exampleTenant)
	return err
}

func (t *templated[T]) locate(at position) { t.at = at }

func (t *templated[T]) render(id tenant.ID) (string, error) {
	if t.template == nil {
		return t.literal, nil
	}
	text, err := t.execute(id)
	if err != nil {
		return "", t.at.wrap(err)
	}
	return text, nil
}

func (t *templated[T]) execute(id tenant.ID) (string, error) {
	var text strings.Builder
	if err := t.template.Execute(&text, id); err != nil {
		return "", templateError(err)
	}
	if err := T(text.String()).validate(); err != nil {
		return "", fmt.Errorf("for tenant %s, %w", id, err)
	}
	return text.String(), nil
}

// templateError drops the template's own name and line, which would be mistaken for the file's.
func templateError(err error) error {
	_, cause, _ := strings.Cut(strings.TrimPrefix(err.Error(), "template: "), ": ")
	cause = strings.TrimPrefix(strings.Join(strings.Fields(cause), " "), `executing "" `)
	return fmt.Errorf("bad template over {{.Name}} and {{.Namespace}}: %s", cause)
}
