package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxFileBytes is what a ConfigMap can hold.
	maxFileBytes = 1 << 20
	// maxValues bounds what a file's aliases may expand to.
	maxValues = 200_000
	// maxKeys bounds one mapping, since the library compares each of its keys with each other.
	maxKeys = 10_000
	// maxPath is above the longest valid dotted key, and ends an alias that contains itself.
	maxPath = 800
)

var (
	jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	// needsValue matches the keys at which the library would drop a null, or read it as "".
	needsValue   = regexp.MustCompile(`\]$|(vms\.labels|workerLabels|infraLabels)\.`)
	libraryError = regexp.MustCompile(`(?s)^line (\d+): (field)?.* (?:into|in type) (\S+)$`)
	// syntaxHints name the usual causes, which an editor does not show.
	syntaxHints = strings.NewReplacer(
		"cannot start any token", "cannot start any token, such as a tab in the indentation or a backquote",
		"not allowed in this context", "not allowed in this context; look at the indentation, and for a no-break space or a // comment above",
	)
)

// ReadFile reads at most one byte more than a config file may have.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, maxFileBytes+1))
}

// A document knows the line of each dotted key in a file. With no name, it is not a file.
type document struct {
	name  string
	lines map[string]int
}

// errorAt says where the key was written.
func (d document) errorAt(key string, cause error) error {
	return d.errorOn(max(1, d.lines[key]), key, cause)
}

func (d document) errorOn(line int, key string, cause error) error {
	if key != "" {
		cause = fmt.Errorf("%.400s: %w", strings.Trim(strconv.Quote(key), `"`), cause)
	}
	if d.name == "" {
		return cause
	}
	return fmt.Errorf("%s: line %d: %w", d.name, line, cause)
}

// decode fills out from YAML or JSON by the library's strict decoder. Its errors never repeat a
// value, since a file given by mistake may hold a credential.
func decode[T any](name string, data []byte, out *T) (document, error) {
	d := &decoder[T]{document: document{name: name, lines: map[string]int{}}, out: out}
	if len(data) > maxFileBytes {
		return d.document, fmt.Errorf("%s: the file is larger than %d MiB", name, maxFileBytes>>20)
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // the parser refuses what is not text
	if json.Valid(data) {
		data = jsonString.ReplaceAllFunc(data, requote)
	}
	stream := yaml.NewDecoder(bytes.NewReader(data))
	stream.KnownFields(true)
	for {
		switch err := stream.Decode(d); {
		case errors.Is(err, io.EOF):
			return d.document, nil
		case err != nil && strings.HasPrefix(err.Error(), "yaml: "):
			return d.document, fmt.Errorf("%s: %s", name, syntaxHints.Replace(strings.TrimPrefix(err.Error(), "yaml: ")))
		case err != nil:
			return d.document, err
		}
	}
}

// requote spells a JSON string without `\/` and surrogate pairs, which the YAML parser lacks.
func requote(literal []byte) []byte {
	var text string
	_ = json.Unmarshal(literal, &text) // the whole document is valid
	return strconv.AppendQuote(nil, text)
}

// decoder adds to the library what it lacks: limits, and errors that name the key.
type decoder[T any] struct {
	document
	out    *T
	places []place
}

// place is a node as it was written, and the dotted key of its value or of the mapping that it is a key in.
type place struct {
	node *yaml.Node
	key  string
}

type nodeVisitor func(*yaml.Node) error

// UnmarshalYAML implements yaml.Unmarshaler.
func (visit nodeVisitor) UnmarshalYAML(node *yaml.Node) error { return visit(node) }

// UnmarshalYAML is called for each document that is not empty. Only this form keeps KnownFields.
func (d *decoder[T]) UnmarshalYAML(unmarshal func(any) error) error {
	err := unmarshal(new(nodeVisitor(func(root *yaml.Node) error {
		if len(d.places) > 0 {
			return d.errorOn(root.Line, "", errors.New("a second document starts here, and the file may hold only one"))
		}
		prepared, err := d.prepare(new(*root), "")
		*root = *prepared
		return err
	})))
	if err == nil {
		err = unmarshal(d.out)
	}
	if failed, ok := errors.AsType[*yaml.TypeError](err); ok {
		return d.reword(failed.Errors[0])
	}
	return err
}

// prepare copies a tree with its aliases expanded. The library's errors tell only a node's line, so
// the Line of each copy is its index in places.
func (d *decoder[T]) prepare(node *yaml.Node, key string) (*yaml.Node, error) {
	fail := func(at *yaml.Node, format string, args ...any) (*yaml.Node, error) {
		return at, d.errorOn(at.Line, key, fmt.Errorf(format, args...))
	}
	d.lines[key] = node.Line
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	out := d.copyOf(node, key)
	switch tag := node.ShortTag(); {
	case len(d.places) > 2*maxValues, len(d.lines) > maxValues:
		return fail(node, "the file holds more than %d values, counting what its aliases expand to", maxValues)
	case len(key) > maxPath:
		return fail(node, "the key is too long, or nested too deeply")
	case node.Kind == yaml.MappingNode && len(node.Content) > 2*maxKeys:
		return fail(node, "more than %d keys", maxKeys)
	case tag == "!!null" && needsValue.MatchString(key):
		return fail(node, "want a value, got nothing")
	case node.Kind == yaml.ScalarNode && tag != "!!null" && tag != "!!int" && tag != "!!bool":
		out.Tag = "!!str" // or 1.5 would pass for the whole number 1
	}
	firstLine := map[string]int{}
	for i, child := range node.Content {
		childKey := fmt.Sprintf("%s[%d]", key, i)
		if node.Kind == yaml.MappingNode && i%2 == 1 {
			childKey = join(key, node.Content[i-1].Value)
		} else if node.Kind == yaml.MappingNode {
			switch line, repeated := firstLine[child.Value]; {
			case child.Kind == yaml.MappingNode:
				return fail(child, `want text, got a mapping; put quotes around a template that starts with "{{"`)
			case child.Kind != yaml.ScalarNode || child.ShortTag() == "!!merge":
				return fail(child, `a key must be plain text, and "<<" does not merge here`)
			case repeated:
				return fail(child, "duplicate key %.80q, first on line %d", child.Value, line)
			}
			firstLine[child.Value] = child.Line
			out.Content = append(out.Content, d.copyOf(child, key))
			out.Content[i].Tag = "!!str"
			continue
		}
		prepared, err := d.prepare(child, childKey)
		if err != nil {
			return prepared, err
		}
		out.Content = append(out.Content, prepared)
	}
	return out, nil
}

func (d *decoder[T]) copyOf(node *yaml.Node, key string) *yaml.Node {
	d.places = append(d.places, place{node, key})
	return &yaml.Node{Kind: node.Kind, Tag: node.Tag, Value: node.Value, Line: len(d.places) - 1}
}

// reword puts keys in the place of the Go types in an error of the library.
func (d *decoder[T]) reword(message string) error {
	parts := libraryError.FindStringSubmatch(message)
	if parts == nil {
		return d.errorAt("", errors.New("the file does not fit its schema"))
	}
	index, _ := strconv.Atoi(parts[1])
	at, want := d.places[index], "a mapping"
	switch goType := parts[3]; {
	case parts[2] != "":
		return d.errorOn(at.node.Line, at.key, fmt.Errorf("unknown key %.80q", at.node.Value))
	case goType == "bool":
		want = "true or false"
	case goType == "int":
		want = "a whole number"
	case strings.HasPrefix(goType, "[]"):
		want = "a list"
	case goType == "string", goType == "v1alpha1.Duration", goType == "v1alpha1.Size":
		want = "text"
	}
	got, known := map[string]string{"!!seq": "a list", "!!map": "a mapping", "!!int": "a number", "!!float": "a decimal number", "!!bool": "true or false"}[at.node.ShortTag()]
	if !known {
		got = "text"
	}
	if at.node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
		got = "text in quotes"
	}
	return d.errorAt(at.key, fmt.Errorf("want %s, got %s", want, got))
}

func join(parent, key string) string {
	if parent == "" || key == "" {
		return parent + key
	}
	return parent + "." + key
}
