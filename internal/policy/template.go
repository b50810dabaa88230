package policy

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"text/template"
	"text/template/parse"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// exampleTenant is what templates are tried on when they are read, so that most faults show at once.
var exampleTenant = tenant.ID{Namespace: "example-namespace", Name: "example"}

var (
	errTemplatesTooLarge = fmt.Errorf(
		"the templates of one policy, with their results, are larger than %d KiB", maxTemplateBytes>>10)
	errTextTooLong = fmt.Errorf("a function may take and return at most %d bytes", maxFunctionBytes)
)

// renderer renders the templates of one policy for one tenant.
//
// A template cannot be interrupted, so its cost is bounded beforehand: it has no loops and calls no other
// template, no function returns much text, and the size of its source is limited.
type renderer struct {
	id tenant.ID
	// usedBytes counts towards maxTemplateBytes.
	usedBytes int
}

// render returns the result of a template, and an error if the template or its result is not valid.
func (r *renderer) render(source string, valid check) (string, error) {
	if !strings.Contains(source, "{{") {
		return source, valid(source)
	}
	r.usedBytes += len(source)
	if r.usedBytes > maxTemplateBytes {
		return "", errTemplatesTooLarge
	}
	parsed, err := template.New("").Funcs(templateFuncs).Parse(source)
	if err != nil {
		return "", badTemplate(err)
	}
	if len(parsed.Templates()) > 1 || canLoop(parsed.Root) {
		return "", errors.New("a template must not use range, define, block or template")
	}
	output := limitedWriter{limit: maxTemplateBytes - r.usedBytes}
	err = parsed.Execute(&output, r.id)
	result := output.text.String()
	r.usedBytes += len(result)
	if errors.Is(err, errTemplatesTooLarge) {
		return "", errTemplatesTooLarge
	}
	if err != nil {
		return "", badTemplate(err)
	}
	if err := valid(result); err != nil {
		return result, fmt.Errorf("for tenant %s, %w", r.id, err)
	}
	return result, nil
}

// badTemplate removes the template's own name and line from an error, since they look like the file's.
func badTemplate(err error) error {
	if errors.Is(err, errTextTooLong) {
		return errTextTooLong
	}
	_, cause, _ := strings.Cut(strings.TrimPrefix(err.Error(), "template: "), ": ")
	cause = strings.TrimPrefix(strings.Join(strings.Fields(cause), " "), `executing "" `)
	return fmt.Errorf("bad template over {{.Name}} and {{.Namespace}}: %.300s", cause)
}

// canLoop reports whether a template has a range or calls a template.
func canLoop(list *parse.ListNode) bool {
	if list == nil {
		return false
	}
	for _, node := range list.Nodes {
		var branches parse.BranchNode
		switch node := node.(type) {
		case *parse.RangeNode, *parse.TemplateNode:
			return true
		case *parse.IfNode:
			branches = node.BranchNode
		case *parse.WithNode:
			branches = node.BranchNode
		}
		if canLoop(branches.List) || canLoop(branches.ElseList) {
			return true
		}
	}
	return false
}

type limitedWriter struct {
	text  strings.Builder
	limit int
}

// Write implements io.Writer.
func (w *limitedWriter) Write(data []byte) (int, error) {
	if w.text.Len()+len(data) > w.limit {
		return 0, errTemplatesTooLarge
	}
	return w.text.Write(data)
}

var templateFuncs = template.FuncMap{
	// These take the text last, as Helm's do, so that they work in a pipeline.
	"trimPrefix": func(prefix, text string) string { return strings.TrimPrefix(text, prefix) },
	"trimSuffix": func(suffix, text string) string { return strings.TrimSuffix(text, suffix) },
	"replace":    replace,
	// These stand in for the built-in functions that can make a text longer.
	"print":    limited(fmt.Sprint),
	"println":  limited(fmt.Sprintln),
	"printf":   printf,
	"html":     limited(template.HTMLEscaper),
	"js":       limited(template.JSEscaper),
	"urlquery": limited(template.URLQueryEscaper),
}

func replace(from, to, text string) (string, error) {
	return limited(func(...any) string { return strings.ReplaceAll(text, from, to) })(from, to, text)
}

// wideVerb matches a width or precision of 1000 or more, and one that is taken from an argument.
var wideVerb = regexp.MustCompile(`%[^a-zA-Z%]*(\*|[0-9]{4})`)

func printf(format string, args ...any) (string, error) {
	if len(format) > maxFunctionBytes || wideVerb.MatchString(strings.ReplaceAll(format, "%%", "")) {
		return "", errTextTooLong
	}
	return limited(func(args ...any) string { return fmt.Sprintf(format, args...) })(args...)
}

// limited returns a function that fails if its arguments or its result are longer than maxFunctionBytes.
func limited(function func(...any) string) func(...any) (string, error) {
	return func(args ...any) (string, error) {
		size := 0
		for _, arg := range args {
			if text, isText := arg.(string); isText {
				size += len(text)
			}
		}
		if size > maxFunctionBytes {
			return "", errTextTooLong
		}
		result := function(args...)
		if len(result) > maxFunctionBytes {
			return "", errTextTooLong
		}
		return result, nil
	}
}
