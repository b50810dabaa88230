package policy

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

var (
	tableRow  = regexp.MustCompile("(?m)^\\| `([^`]+)` \\| ([^|]*) \\|")
	yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")
)

func referenceSection(heading string) string {
	_, rest, _ := strings.Cut(string(must(os.ReadFile("../../docs/configuration.md"))), "\n## "+heading+"\n")
	section, _, _ := strings.Cut(rest, "\n## ")
	return section
}

// schemaKeys lists the dotted keys of a schema, and takes a nested policy for one key.
func schemaKeys(schema reflect.Type, prefix string) (keys []string) {
	for field := range schema.Fields() {
		key := prefix + field.Tag.Get("yaml")
		switch {
		case field.Anonymous:
			keys = append(keys, schemaKeys(field.Type, prefix)...)
		case field.Type == reflect.TypeFor[[]v1alpha1.Override]():
			keys = append(keys, schemaKeys(field.Type.Elem(), key+"[].")...)
		case field.Type.Kind() == reflect.Struct && field.Type != reflect.TypeFor[v1alpha1.Policy]():
			keys = append(keys, schemaKeys(field.Type, key+".")...)
		default:
			keys = append(keys, key)
		}
	}
	return keys
}

func TestReferenceListsExactlyTheKeysOfTheSchema(t *testing.T) {
	for heading, schema := range map[string]reflect.Type{
		"The config file":  reflect.TypeFor[v1alpha1.Config](),
		"A policy":         reflect.TypeFor[v1alpha1.Policy](),
		"The cloud config": reflect.TypeFor[cloudFile](),
	} {
		rows := tableRow.FindAllStringSubmatch(referenceSection(heading), -1)
		documented, keys := convert(rows, func(row []string) string { return row[1] }), schemaKeys(schema, "")
		slices.Sort(documented)
		slices.Sort(keys)
		if diff := cmp.Diff(keys, documented); diff != "" {
			t.Errorf("section %q (-schema +reference):\n%s", heading, diff)
		}
	}
}

func TestReferenceGivesTheRealDefaults(t *testing.T) {
	builtIn, checked := must(load(t, Sources{}).Policy(blue)), 0
	for _, row := range tableRow.FindAllStringSubmatch(referenceSection("A policy"), -1) {
		key, value := row[1], row[2]
		if !strings.HasPrefix(value, "`") {
			continue
		}
		nested := strings.ReplaceAll(key, ".", ":\n    ")
		content := fmt.Sprintf("%sdefaults:\n  %s: %s", header, nested, strings.Trim(value, "`"))
		config := load(t, Sources{File: write(t, content)})
		if !reflect.DeepEqual(must(config.Policy(blue)), builtIn) {
			t.Errorf("the default of %s is not %s", key, value)
		}
		checked++
	}
	if checked == 0 {
		t.Error("the reference gives no defaults")
	}
}

func TestReferenceExampleLoads(t *testing.T) {
	example := yamlBlock.FindStringSubmatch(referenceSection("The config file"))[1]
	if _, err := load(t, Sources{File: write(t, example)}).Policy(blue); err != nil {
		t.Error(err)
	}
}
