package policy

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
	"sigs.k8s.io/yaml"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

func editorSchema(t *testing.T) (schema *spec.Schema) {
	t.Helper()
	if err := json.Unmarshal(must(os.ReadFile("../../config/config.schema.json")), &schema); err != nil {
		t.Fatal(err)
	}
	return schema
}

var jsonTypes = map[reflect.Kind]string{
	reflect.Struct: "object", reflect.Map: "object", reflect.Slice: "array",
	reflect.String: "string", reflect.Int: "integer", reflect.Bool: "boolean",
}

func compareSchema(t *testing.T, key string, goType reflect.Type, schema *spec.Schema) {
	t.Helper()
	if goType.Kind() == reflect.Pointer {
		goType = goType.Elem()
	}
	if want := jsonTypes[goType.Kind()]; len(schema.Type) == 0 || schema.Type[0] != want {
		t.Fatalf("%s has the types %v, want %s; run `make generate`", key, schema.Type, want)
	}
	switch goType.Kind() {
	case reflect.Slice:
		compareSchema(t, key+"[]", goType.Elem(), schema.Items.Schema)
	case reflect.Map:
		compareSchema(t, key+".*", goType.Elem(), schema.AdditionalProperties.Schema)
	case reflect.Struct:
		left := maps.Clone(schema.Properties)
		for _, field := range reflect.VisibleFields(goType) {
			if name := field.Tag.Get("yaml"); !field.Anonymous {
				compareSchema(t, key+"."+name, field.Type, new(left[name]))
				delete(left, name)
			}
		}
		if len(left) > 0 {
			t.Errorf("%s has the keys %v, which are no fields; run `make generate`",
				key, slices.Sorted(maps.Keys(left)))
		}
	}
}

func TestEditorSchemaMatchesTheTypes(t *testing.T) {
	compareSchema(t, "Config", reflect.TypeFor[v1alpha1.Config](), editorSchema(t))
}

func TestEditorSchemaAgreesWithTheReader(t *testing.T) {
	valid := map[string]bool{"testdata/every-key.yaml": true}
	for _, sample := range must(filepath.Glob(samples + "*")) {
		valid[sample] = true
	}
	for body, accepted := range map[string]bool{
		"defaults: {services: {labels: {version: 1.10, gone: null}, allowedPools: []}}": true,

		"defaults: {limits: {cacheBytes: 4096}}":    true,
		"defaults: {takeovr: true}":                 false,
		"defaults: {endpoints: {local: Selector}}":  false,
		"defaults: {services: {retainFor: later}}":  false,
		"defaults: {limits: {writesPerSecond: 0}}":  false,
		"defaults: {vms: {cidrs: [192.0.2.1]}}":     false,
		"defaults: {vms: {labels: {}}}":             false,
		"overrides: [{tenant: a/b, polcy: {x: y}}]": false,
	} {
		valid[write(t, header+body)] = accepted
	}
	schema := editorSchema(t)
	for file, want := range valid {
		content := must(os.ReadFile(file))
		var document any
		if err := yaml.Unmarshal(content, &document); err != nil {
			t.Fatal(err)
		}
		_, ofReader := Load(Sources{File: file})
		ofSchema := validate.AgainstSchema(schema, document, strfmt.Default)
		if (ofSchema == nil) != want || (ofReader == nil) != want {
			t.Errorf("want valid: %v; the schema says %v, and the reader %v, of:\n%s",
				want, ofSchema, ofReader, content)
		}
	}
}
