// Command crd completes the TenantPolicy CRD that controller-gen wrote, with what no marker can say.
// It reads standard input and writes standard output.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

type schema = apiextensionsv1.JSONSchemaProps

// walk calls edit with a schema and with each one below it.
func walk(s *schema, edit func(*schema)) {
	edit(s)
	for name, property := range s.Properties {
		walk(&property, edit)
		s.Properties[name] = property
	}
	if values := s.AdditionalProperties; values != nil {
		walk(values.Schema, edit)
	}
}

// allowNullValues keeps the API server from dropping the null that removes an inherited key of a map.
func allowNullValues(s *schema) {
	if values := s.AdditionalProperties; values != nil {
		values.Schema.Nullable = true
	}
}

// refuseUnknownKeys has the API server refuse a mistyped key from any client. By default the server drops
// such a key silently, unless the client asks for strict validation.
//
// CEL cannot see the name of an unknown key, but counts it in the size of its object. If a server lets
// such a key pass, the key is stored, and kvfleet refuses the TenantPolicy.
func refuseUnknownKeys(s *schema) {
	if len(s.Properties) == 0 {
		return
	}
	keys := slices.Sorted(maps.Keys(s.Properties))
	var counts []string
	for _, key := range keys {
		if key == "namespace" { // a reserved word in CEL
			key = "__namespace__"
		}
		counts = append(counts, fmt.Sprintf("(has(self.%s)?1:0)", key))
	}
	s.XPreserveUnknownFields = new(true)
	s.XValidations = append(s.XValidations, apiextensionsv1.ValidationRule{
		Rule:    "size(dyn(self)) <= " + strings.Join(counts, " + "),
		Message: "has an unknown key; the known keys are " + strings.Join(keys, ", "),
	})
}

// unreadStatus is the default status. It is all that the author of a TenantPolicy in the wrong namespace
// ever sees, since kvfleet has no right to read it there.
func unreadStatus() (*apiextensionsv1.JSON, error) {
	raw, err := json.Marshal(map[string][]metav1.Condition{"conditions": {{
		Type:   "Accepted",
		Status: metav1.ConditionUnknown,
		Reason: "NotRead",
		Message: "no kvfleet has read this TenantPolicy; " +
			"it counts only in kvfleet's Lease namespace, which is usually kvfleet-system",
		LastTransitionTime: metav1.NewTime(time.Unix(0, 0)),
	}}})
	return &apiextensionsv1.JSON{Raw: raw}, err
}

func complete(root *schema) (err error) {
	walk(root, allowNullValues)
	refuseUnknownKeys(root)
	spec, status := root.Properties["spec"], root.Properties["status"]
	walk(&spec, refuseUnknownKeys)
	status.Default, err = unreadStatus()
	root.Properties["spec"], root.Properties["status"] = spec, status
	return err
}

func run() error {
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	// This type leaves out the CRD's own status, which does not belong in a manifest.
	var crd struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        metav1.ObjectMeta                            `json:"metadata"`
		Spec            apiextensionsv1.CustomResourceDefinitionSpec `json:"spec"`
	}
	if err := yaml.UnmarshalStrict(input, &crd); err != nil {
		return err
	}
	for _, version := range crd.Spec.Versions {
		if err := complete(version.Schema.OpenAPIV3Schema); err != nil {
			return err
		}
	}
	output, err := yaml.Marshal(crd)
	if err != nil {
		return err
	}
	_, err = fmt.Printf("---\n%s", output)
	return err
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
