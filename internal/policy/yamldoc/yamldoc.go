// Package yamldoc reads YAML and JSON strictly. It adds to the YAML library limits on size, and errors
// that name the file, the line and the key. An error never repeats a value, since a file that was given
// by mistake may hold a credential.
package yamldoc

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

// MaxFileBytes is what a ConfigMap can hold.
const MaxFileBytes = 1 << 20

var (
	jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	// syntaxHints adds to the library's errors the usual causes, which an editor does not show.
	syntaxHints = strings.NewReplacer(
		"cannot start any token",
		"cannot start any token, such as a tab in the indentation or a backquote",
		"not allowed in this context",
		"not allowed in this context; look at the indentation, and for a no-break space or a // comment above",
	)
)

// ReadFile reads at most one byte more than a file may have, so that Parse can refuse a larger one.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
}

// Parse returns the documents of a file, without the empty ones. The name of the file is for errors.
// It is empty for data that is not from a file.
func Parse(file string, data []byte) ([]Node, error) {
	fail := func(cause string) ([]Node, error) {
		if file == "" {
			return nil, errors.New(cause)
		}
		return nil, fmt.Errorf("%s: %s", file, cause)
	}
	if len(data) > MaxFileBytes {
		return fail(fmt.Sprintf("the file is larger than %d MiB", MaxFileBytes>>20))
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // the parser refuses what is not text
	if json.Valid(data) {
		data = jsonString.ReplaceAllFunc(data, requote)
	}
	var documents []Node
	for stream := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		err := stream.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return fail(syntaxHints.Replace(strings.TrimPrefix(err.Error(), "yaml: ")))
		}
		if root := document.Content[0]; !isNull(root) {
			documents = append(documents, Node{file: file, value: root})
		}
	}
}

// ParseOne is Parse for a file that may hold only one document. An empty file gives a null Node.
func ParseOne(file string, data []byte) (Node, error) {
	documents, err := Parse(file, data)
	switch {
	case err != nil:
		return Node{}, err
	case len(documents) == 0:
		return Node{file: file, value: null(1)}, nil
	case len(documents) > 1:
		return Node{}, documents[1].Errorf("a second document starts here, and the file may hold only one")
	}
	return documents[0], nil
}

// requote rewrites a JSON string without `\/` and surrogate pairs, which the YAML parser cannot read.
func requote(literal []byte) []byte {
	var text string
	_ = json.Unmarshal(literal, &text) // the whole document is valid JSON
	return strconv.AppendQuote(nil, text)
}

// Node is a value in a document.
type Node struct {
	file string
	// key is the dotted path from the root of the document, such as "overrides[0].tenant".
	key   string
	value *yaml.Node
}

// Keys returns the keys of a mapping in the order of the file, and nil for any other value.
func (n Node) Keys() []string {
	if n.value.Kind != yaml.MappingNode {
		return nil
	}
	var keys []string
	for i := 0; i < len(n.value.Content); i += 2 {
		keys = append(keys, n.value.Content[i].Value)
	}
	return keys
}

// Field returns the value of a key in a mapping, or a null Node if there is none.
func (n Node) Field(name string) Node {
	field := Node{file: n.file, key: Join(n.key, name), value: null(n.value.Line)}
	for i, key := range n.Keys() {
		if key == name {
			field.value = resolveAlias(n.value.Content[2*i+1])
		}
	}
	return field
}

// Items returns the items of a list, and nil for any other value.
func (n Node) Items() []Node {
	if n.value.Kind != yaml.SequenceNode {
		return nil
	}
	var items []Node
	for i, item := range n.value.Content {
		items = append(items, Node{file: n.file, key: Index(n.key, i), value: resolveAlias(item)})
	}
	return items
}

// Text returns a scalar as it was written, and "" for any other value.
func (n Node) Text() string {
	if isNull(n.value) {
		return ""
	}
	return n.value.Value
}

// Errorf returns an error that starts with the Node's file, line and key.
func (n Node) Errorf(format string, args ...any) error {
	return errorOn(n.file, n.value.Line, n.key, fmt.Errorf(format, args...))
}

// Positions says where the keys of a decoded value were written. Its zero value is for one that was
// not read from a file.
type Positions struct {
	// File is the name that Parse was given.
	File string
	// root is the key of the decoded value in its document.
	root  string
	lines map[string]int
}

// ErrorAt puts the file, the line and the key before an error. The key is relative to the decoded value.
func (p Positions) ErrorAt(key string, cause error) error {
	key = Join(p.root, key)
	written := key
	for p.lines[written] == 0 && written != "" {
		written = Parent(written)
	}
	return errorOn(p.File, max(1, p.lines[written]), key, cause)
}

func errorOn(file string, line int, key string, cause error) error {
	if key != "" {
		printable := strings.Trim(strconv.Quote(key), `"`)
		cause = fmt.Errorf("%.400s: %w", printable, cause)
	}
	if file == "" {
		return cause
	}
	return fmt.Errorf("%s: line %d: %w", file, line, cause)
}

// Join returns the dotted key of an entry in a mapping. Either part may be empty.
func Join(parent, key string) string {
	if parent == "" || key == "" {
		return parent + key
	}
	return parent + "." + key
}

// Index returns the dotted key of an item in a list.
func Index(list string, index int) string { return list + "[" + strconv.Itoa(index) + "]" }

// Parent removes the last part of a dotted key.
func Parent(key string) string { return key[:max(0, strings.LastIndexAny(key, ".["))] }

func null(line int) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: line} }

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
