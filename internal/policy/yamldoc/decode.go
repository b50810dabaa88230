package yamldoc

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

const (
	// maxValues and maxBytes bound what aliases may expand to.
	maxValues = 200_000
	maxBytes  = 4 << 20
	// maxKeys bounds one mapping, since the library compares every pair of its keys.
	maxKeys = 10_000
	// maxMergeDepth ends a mapping that merges itself.
	maxMergeDepth = 20
)

// Reader is the program that reads a file before kvfleet gets its content. It decides what becomes of
// text that has no quotes.
type Reader string

const (
	// Direct means that kvfleet reads the file itself. Text such as 1.10 or no stays as written.
	Direct Reader = ""
	// Helm would pass on 1.1 and false, so text that it would change is refused.
	Helm Reader = "Helm"
	// Kubectl would send a number and a boolean, which the API server refuses in place of text.
	Kubectl Reader = "kubectl"
)

// Decode fills a struct with yaml tags from a node. It refuses unknown keys, repeated keys and values
// of the wrong type.
func Decode[T any](node Node, reader Reader, out *T) (Positions, error) {
	c := checker{Positions: Positions{File: node.file, root: node.key, lines: map[string]int{}}, reader: reader}
	checked, err := c.value(node.value, node.key, reflect.TypeFor[T]())
	if err != nil {
		return Positions{}, err
	}
	if checked.Decode(out) != nil { // the library's error would repeat the value
		return Positions{}, node.Errorf("the value does not fit its schema")
	}
	return c.Positions, nil
}

// checker compares a tree of nodes with a Go type. Each of its steps returns a copy in which aliases
// and merge keys are expanded, for the library to decode.
type checker struct {
	Positions
	reader Reader
	// values and bytes count what has been read so far.
	values, bytes int
}

func (c *checker) errorf(node *yaml.Node, key, format string, args ...any) error {
	return errorOn(c.File, node.Line, key, fmt.Errorf(format, args...))
}

func (c *checker) count(node *yaml.Node, key string) error {
	c.values++
	c.bytes += len(node.Value)
	if c.values > maxValues || c.bytes > maxBytes {
		return c.errorf(node, key, "the file holds more than %d values or %d MiB, with its aliases expanded",
			maxValues, maxBytes>>20)
	}
	return nil
}

func (c *checker) value(node *yaml.Node, key string, want reflect.Type) (*yaml.Node, error) {
	c.lines[key] = node.Line
	node = resolveAlias(node)
	if err := c.count(node, key); err != nil {
		return nil, err
	}
	if isNull(node) {
		return null(node.Line), nil
	}
	if want.Kind() == reflect.Pointer {
		want = want.Elem()
	}
	switch want.Kind() {
	case reflect.Struct, reflect.Map:
		return c.mapping(node, key, want)
	case reflect.Slice:
		return c.list(node, key, want)
	case reflect.String:
		return c.text(node, key, want)
	case reflect.Bool:
		return c.scalar(node, key, want, "true or false")
	default:
		return c.scalar(node, key, want, "a whole number")
	}
}

// element checks an item of a list or a value of a map. Only a pointer may be null there: the library
// would drop any other null, or read it as "".
func (c *checker) element(node *yaml.Node, key string, want reflect.Type) (*yaml.Node, error) {
	if isNull(resolveAlias(node)) && want.Kind() != reflect.Pointer {
		return nil, c.errorf(node, key, "want a value, got nothing")
	}
	return c.value(node, key, want)
}

func (c *checker) list(node *yaml.Node, key string, want reflect.Type) (*yaml.Node, error) {
	if node.Kind != yaml.SequenceNode {
		return nil, c.wrongType(node, key, "a list")
	}
	checked := &yaml.Node{Kind: yaml.SequenceNode}
	for i, item := range node.Content {
		item, err := c.element(item, Index(key, i), want.Elem())
		if err != nil {
			return nil, err
		}
		checked.Content = append(checked.Content, item)
	}
	return checked, nil
}

func (c *checker) mapping(node *yaml.Node, key string, want reflect.Type) (*yaml.Node, error) {
	entries, err := c.entries(node, key, 0)
	if err != nil {
		return nil, err
	}
	checked := &yaml.Node{Kind: yaml.MappingNode}
	for _, e := range entries {
		value, err := c.entryValue(e, key, want)
		if err != nil {
			return nil, err
		}
		checked.Content = append(checked.Content, textNode(e.name.Value), value)
	}
	return checked, nil
}

// entry is a key of a mapping with its value.
type entry struct{ name, value *yaml.Node }

func (c *checker) entryValue(e entry, parentKey string, parent reflect.Type) (*yaml.Node, error) {
	key := Join(parentKey, e.name.Value)
	if parent.Kind() == reflect.Map {
		if _, changed := c.reread(e.name); changed {
			return nil, c.errorf(e.name, key, "%s would change this key; put quotes around it", c.reader)
		}
		return c.element(e.value, key, parent.Elem())
	}
	for _, field := range reflect.VisibleFields(parent) {
		if !field.Anonymous && field.Tag.Get("yaml") == e.name.Value {
			return c.value(e.value, key, field.Type)
		}
	}
	return nil, c.errorf(e.name, parentKey, "unknown key %.80q", e.name.Value)
}

// entries returns a mapping's own entries, and then those that "<<" merges into it under other names.
func (c *checker) entries(node *yaml.Node, key string, depth int) ([]entry, error) {
	switch {
	case node.Kind != yaml.MappingNode:
		return nil, c.wrongType(node, key, "a mapping")
	case depth > maxMergeDepth:
		return nil, c.errorf(node, key, `"<<" is nested more than %d deep`, maxMergeDepth)
	}
	var entries, merged []entry
	firstLine := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := pair[0], pair[1]
		if name.Kind != yaml.ScalarNode {
			return nil, c.errorf(name, key, "a key must be plain text")
		}
		if line, repeated := firstLine[name.Value]; repeated {
			return nil, c.errorf(name, key, "duplicate key %.80q, first on line %d", name.Value, line)
		}
		firstLine[name.Value] = name.Line
		if name.ShortTag() == "!!merge" {
			var err error
			if merged, err = c.mergedEntries(resolveAlias(value), key, depth); err != nil {
				return nil, err
			}
			continue
		}
		c.bytes += len(name.Value)
		entries = append(entries, entry{name, value})
	}
	for _, e := range merged {
		if _, replaced := firstLine[e.name.Value]; !replaced {
			firstLine[e.name.Value] = e.name.Line
			entries = append(entries, e)
		}
	}
	if len(entries) > maxKeys {
		return nil, c.errorf(node, key, "more than %d keys", maxKeys)
	}
	return entries, nil
}

// mergedEntries reads the value of "<<", which is a mapping or a list of mappings.
func (c *checker) mergedEntries(node *yaml.Node, key string, depth int) ([]entry, error) {
	mappings := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		mappings = node.Content
	}
	var merged []entry
	for _, mapping := range mappings {
		if err := c.count(mapping, key); err != nil {
			return nil, err
		}
		entries, err := c.entries(resolveAlias(mapping), key, depth+1)
		if err != nil {
			return nil, err
		}
		c.values += len(entries)
		merged = append(merged, entries...)
	}
	return merged, nil
}

func (c *checker) text(node *yaml.Node, key string, want reflect.Type) (*yaml.Node, error) {
	if isUnquotedTemplate(node) {
		return nil, c.errorf(node, key, `want text, got a mapping; put quotes around a template that starts with "{{"`)
	}
	if node.Kind != yaml.ScalarNode {
		return nil, c.wrongType(node, key, "text")
	}
	isText, changed := c.reread(node)
	// A type with its own JSON decoding, such as a size, takes a number too.
	takesNumber := reflect.PointerTo(want).Implements(reflect.TypeFor[json.Unmarshaler]())
	refusedByServer := c.reader == Kubectl && !isText && !takesNumber
	if changed || refusedByServer {
		return nil, c.errorf(node, key, "%s would not read this as the text that it is; put quotes around it", c.reader)
	}
	return textNode(node.Value), nil
}

// reread says whether the Reader takes a scalar for text, and whether it would spell it differently.
func (c *checker) reread(node *yaml.Node) (isText, changed bool) {
	if c.reader == Direct || node.Style != 0 {
		return true, false
	}
	asJSON, err := kubeyaml.YAMLToJSON([]byte(node.Value)) // Helm and kubectl both use this library
	if err != nil || slices.Contains([]byte(`"{[`), asJSON[0]) {
		return true, false
	}
	return false, string(asJSON) != node.Value
}

// scalar checks a boolean or a whole number.
func (c *checker) scalar(node *yaml.Node, key string, want reflect.Type, wanted string) (*yaml.Node, error) {
	truncated := node.ShortTag() == "!!float" // the library would read 1.5 as 1
	refusedByServer := c.reader == Kubectl && isQuoted(node)
	if node.Kind != yaml.ScalarNode || truncated || refusedByServer {
		return nil, c.wrongType(node, key, wanted)
	}
	if node.Decode(reflect.New(want).Interface()) != nil {
		return nil, c.wrongType(node, key, wanted)
	}
	return node, nil
}

func (c *checker) wrongType(node *yaml.Node, key, wanted string) error {
	got := "text"
	switch tag := node.ShortTag(); {
	case node.Kind == yaml.SequenceNode:
		got = "a list"
	case node.Kind == yaml.MappingNode:
		got = "a mapping"
	case isQuoted(node):
		got = "text in quotes"
	case tag == "!!int":
		got = "a number"
	case tag == "!!float":
		got = "a decimal number"
	case tag == "!!bool":
		got = "true or false"
	}
	return c.errorf(node, key, "want %s, got %s", wanted, got)
}

func textNode(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

func isQuoted(node *yaml.Node) bool {
	return node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0
}

// isUnquotedTemplate recognises {{.Name}}, which YAML reads as a mapping whose key is a mapping.
func isUnquotedTemplate(node *yaml.Node) bool {
	return node.Kind == yaml.MappingNode && len(node.Content) > 0 && node.Content[0].Kind == yaml.MappingNode
}
