package policy

import (
	"encoding"
	"fmt"
	"reflect"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// shape is what a schema type looks like in a file, in the words of an error message.
type shape string

const (
	textShape    shape = "text"
	booleanShape shape = "true or false"
	integerShape shape = "a whole number"
	listShape    shape = "a list"
	mappingShape shape = "a mapping"
)

func shapeOf(t reflect.Type) shape {
	switch kind := t.Kind(); {
	case kind == reflect.String, reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return textShape
	case kind == reflect.Bool:
		return booleanShape
	case kind == reflect.Int:
		return integerShape
	case kind == reflect.Slice:
		return listShape
	default:
		return mappingShape
	}
}

func (s shape) fits(node *yaml.Node) bool {
	switch s {
	case listShape:
		return node.Kind == yaml.SequenceNode
	case mappingShape:
		return node.Kind == yaml.MappingNode
	case booleanShape:
		return node.Decode(new(bool)) == nil
	case integerShape:
		return node.ShortTag() == "!!int" && node.Decode(new(int)) == nil
	default:
		return node.Kind == yaml.ScalarNode && !isNull(node)
	}
}

func describe(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.SequenceNode:
		return string(listShape)
	case node.Kind == yaml.MappingNode && len(node.Content) > 0 && node.Content[0].Kind == yaml.MappingNode:
		return `a mapping; put quotes around a template that starts with "{{"`
	case node.Kind == yaml.MappingNode:
		return string(mappingShape)
	case isNull(node):
		return "nothing"
	case node.ShortTag() == "!!str":
		return fmt.Sprintf("the text %.60q", node.Value)
	default:
		return strconv.Quote(node.Value)
	}
}
