package policy

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxFileBytes is what a ConfigMap can hold.
	maxFileBytes = 1 << 20
	// maxValues bounds what a file's aliases may expand to.
	maxValues = 200_000
)

// A validator is a schema type that checks its own value once that is decoded.
type validator interface{ validate() error }

// A locator is a schema type that can fail later, and wants to say where it was written.
type locator interface{ locate(position) }

// position is a place in a file.
type position struct {
	file string
	line int
	key  string
}

func (p position) wrap(cause error) error {
	if p.key == "" {
		return fmt.Errorf("%s: line %d: %w", p.file, p.line, cause)
	}
	return fmt.Errorf("%s: line %d: %s: %w", p.file, p.line, p.key, cause)
}

func (p position) child(key string) position {
	if p.key != "" {
		key = p.key + "." + key
	}
	p.key = key
	return p
}

// decodeFile fills schema from the YAML or JSON file at path. It walks the parsed document itself,
// because the library's errors name Go types instead of keys, and it rounds 1.5 to an integer.
func decodeFile[T any](path string, schema *T) error {
	data, err := readFile(path)
	if err != nil {
		return err
	}
	root, err := parseDocument(data)
	if err != nil {
		return fmt.Errorf("%s: %s", path, strings.TrimPrefix(err.Error(), "yaml: "))
	}
	return new(decoder).decode(root, reflect.ValueOf(schema).Elem(), position{file: path})
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s: the file is larger than %d MiB", path, maxFileBytes>>20)
	}
	return data, err
}

// parseDocument returns the only document that is not empty, or an empty mapping.
func parseDocument(data []byte) (*yaml.Node, error) {
	root, found := &yaml.Node{Kind: yaml.MappingNode, Line: 1}, false
	for documents := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, err
		case isNull(document.Content[0]):
		case found:
			return nil, fmt.Errorf("line %d: a second document starts here, and the file may hold only one", document.Line)
		default:
			root, found = document.Content[0], true
		}
	}
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

type decoder struct{ values int }

func (d *decoder) decode(node *yaml.Node, out reflect.Value, at position) error {
	at.line = node.Line
	if d.values++; d.values > maxValues {
		return at.wrap(fmt.Errorf("the file holds more than %d values, counting what its aliases expand to", maxValues))
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if out.Kind() == reflect.Pointer {
		if isNull(node) {
			return nil
		}
		out.Set(reflect.New(out.Type().Elem()))
		out = out.Elem()
	}
	if want := shapeOf(out.Type()); !want.fits(node) {
		return at.wrap(fmt.Errorf("want %s, got %s", want, describe(node)))
	}
	if err := d.fill(node, out, at); err != nil {
		return err
	}
	if l, ok := reflect.TypeAssert[locator](out.Addr()); ok {
		l.locate(at)
	}
	if v, ok := reflect.TypeAssert[validator](out); ok {
		if err := v.validate(); err != nil {
			return at.wrap(err)
		}
	}
	return nil
}

func (d *decoder) fill(node *yaml.Node, out reflect.Value, at position) error {
	switch node.Kind {
	case yaml.MappingNode:
		return d.fillMapping(node, out, at)
	case yaml.SequenceNode:
		return d.fillList(node, out, at)
	default:
		if err := fillScalar(node, out); err != nil {
			return at.wrap(err)
		}
		return nil
	}
}

func (d *decoder) fillList(node *yaml.Node, out reflect.Value, at position) error {
	out.Set(reflect.MakeSlice(out.Type(), len(node.Content), len(node.Content)))
	for i, item := range node.Content {
		itemAt := position{file: at.file, key: fmt.Sprintf("%s[%d]", at.key, i)}
		if err := d.decode(item, out.Index(i), itemAt); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) fillMapping(node *yaml.Node, out reflect.Value, at position) error {
	fillEntry := d.fillField
	if out.Kind() == reflect.Map {
		out.Set(reflect.MakeMap(out.Type()))
		fillEntry = d.fillMapEntry
	}
	firstLine := map[string]int{}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		at.line = key.Line
		if key.Kind != yaml.ScalarNode || key.ShortTag() == "!!merge" {
			return at.wrap(errors.New(`a key must be plain text, and "<<" does not merge here`))
		}
		if line, repeated := firstLine[key.Value]; repeated {
			return at.wrap(fmt.Errorf("duplicate key %q, first on line %d", key.Value, line))
		}
		firstLine[key.Value] = key.Line
		if err := fillEntry(key, value, out, at); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) fillField(key, value *yaml.Node, out reflect.Value, at position) error {
	var known []string
	for field, fieldValue := range out.Fields() {
		name := field.Tag.Get("yaml")
		if name != key.Value {
			known = append(known, name)
			continue
		}
		if isNull(value) {
			return nil
		}
		return d.decode(value, fieldValue, at.child(name))
	}
	return at.wrap(fmt.Errorf("unknown key %q; the keys here are %s", key.Value, strings.Join(known, ", ")))
}

func (d *decoder) fillMapEntry(key, value *yaml.Node, out reflect.Value, at position) error {
	k, v := reflect.New(out.Type().Key()).Elem(), reflect.New(out.Type().Elem()).Elem()
	if err := d.decode(key, k, at); err != nil {
		return err
	}
	if err := d.decode(value, v, at.child(key.Value)); err != nil {
		return err
	}
	out.SetMapIndex(k, v)
	return nil
}

func fillScalar(node *yaml.Node, out reflect.Value) error {
	if parser, ok := reflect.TypeAssert[encoding.TextUnmarshaler](out.Addr()); ok {
		return parser.UnmarshalText([]byte(node.Value))
	}
	if out.Kind() == reflect.String {
		out.SetString(node.Value)
		return nil
	}
	return node.Decode(out.Addr().Interface())
}
