// Command schema prints the JSON schema of the config file, from the types in pkg/apis/v1alpha1.
// controller-gen's own command writes schemas only for kinds with object metadata.
package main

import (
	"encoding/json"
	"errors"
	"log"
	"os"

	"golang.org/x/tools/go/packages"
	"sigs.k8s.io/controller-tools/pkg/crd"
	crdmarkers "sigs.k8s.io/controller-tools/pkg/crd/markers"
	"sigs.k8s.io/controller-tools/pkg/loader"
	"sigs.k8s.io/controller-tools/pkg/markers"
)

// schema has the keywords that the types use, as an editor reads them.
type schema struct {
	Dialect       string             `json:"$schema,omitempty"`
	Description   string             `json:"description,omitempty"`
	Type          any                `json:"type,omitempty"`
	Enum          []any              `json:"enum,omitempty"`
	Pattern       string             `json:"pattern,omitempty"`
	Minimum       *int               `json:"minimum,omitempty"`
	MinLength     *int               `json:"minLength,omitempty"`
	MinProperties *int               `json:"minProperties,omitempty"`
	MaxProperties *int               `json:"maxProperties,omitempty"`
	Required      []string           `json:"required,omitempty"`
	Properties    map[string]*schema `json:"properties,omitempty"`
	Items         *schema            `json:"items,omitempty"`
	Values        *schema            `json:"additionalProperties,omitempty"`
	// Closed refuses unknown keys.
	Closed bool `json:"-"`
}

// MarshalJSON writes Closed as "additionalProperties: false".
func (s *schema) MarshalJSON() ([]byte, error) {
	type plain schema
	if !s.Closed {
		return json.Marshal((*plain)(s))
	}
	return json.Marshal(struct {
		*plain
		Others bool `json:"additionalProperties"`
	}{plain: (*plain)(s)})
}

// matchParser changes the schema to accept what kvfleet's parser does. That refuses unknown keys, takes null
// for "inherit", and reads an unquoted number or boolean as text.
func (s *schema) matchParser(nullable bool) {
	types := []any{s.Type}
	if s.Type == "string" || s.Type == nil {
		types = []any{"string", "number", "boolean"}
	}
	if nullable {
		types = append(types, "null")
	}
	if nullable && s.Enum != nil {
		s.Enum = append(s.Enum, nil)
	}
	s.Type, s.Closed = types, s.Properties != nil
	for _, property := range s.Properties {
		property.matchParser(true)
	}
	if s.Items != nil {
		s.Items.matchParser(false)
	}
	if s.Values != nil {
		s.Values.matchParser(true)
	}
}

func generate() error {
	const types = "github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	roots, err := loader.LoadRootsWithConfig(&packages.Config{Dir: ".."}, types)
	if err != nil {
		return err
	}
	parser := &crd.Parser{
		Collector: &markers.Collector{Registry: &markers.Registry{}},
		Checker:   &loader.TypeChecker{NodeFilters: []loader.NodeFilter{crd.Generator{}.CheckFilter()}},
	}
	if err := crdmarkers.Register(parser.Collector.Registry); err != nil {
		return err
	}
	crd.AddKnownTypes(parser)
	config := crd.TypeIdent{Package: roots[0], Name: "Config"}
	parser.NeedFlattenedSchemaFor(config)
	if loader.PrintErrors(roots, packages.TypeError) {
		return errors.New("cannot read the types")
	}
	openAPI, err := json.Marshal(parser.FlattenedSchemata[config])
	if err != nil {
		return err
	}
	root := &schema{Dialect: "http://json-schema.org/draft-07/schema#"}
	if err := json.Unmarshal(openAPI, root); err != nil {
		return err
	}
	root.matchParser(false)
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	return out.Encode(root)
}

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}
