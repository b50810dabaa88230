package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/internal/policy/yamldoc"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// valuesConfigKey is the key of the chart's values that becomes the config file.
const valuesConfigKey = "config"

// chartKeys are the top-level keys of the chart's values. They tell a values file from any other YAML.
var chartKeys = []string{
	"affinity", valuesConfigKey, "crds", "extraArgs", "extraVolumeMounts", "extraVolumes", "global", "image",
	"imagePullSecrets", "instance", "metrics", "namespaces", "nodeSelector", "podAnnotations", "podLabels",
	"priorityClassName", "replicas", "resources", "tolerations", "topologySpreadConstraints",
}

// Proposal holds the files that an operator is about to apply: at most one config file or Helm values
// file, and any number of TenantPolicy manifests.
type Proposal struct {
	// File is nil if there is neither a config file nor a values file.
	File      *File
	Manifests []Manifest
}

// Manifest is a TenantPolicy that was read from a file.
type Manifest struct {
	Object
	// Namespace is empty if the manifest leaves it to kubectl.
	Namespace string
}

// Add reads and checks one file of any of those kinds. In a file of several Kubernetes objects, it skips
// the objects that are not kvfleet's.
func (p *Proposal) Add(name string, data []byte) error {
	documents, err := yamldoc.Parse(name, data)
	if err != nil {
		return err
	}
	if len(documents) == 0 {
		return fmt.Errorf("%s: the file is empty", name)
	}
	if slices.ContainsFunc(documents, isConfig) {
		file, err := ParseFile(name, data)
		if err != nil {
			return err
		}
		return p.setFile(documents[0], file)
	}
	if len(documents) == 1 && isValues(documents[0]) {
		return p.addValues(documents[0])
	}
	before := len(p.Manifests)
	for _, document := range documents {
		if err := p.addManifests(document); err != nil {
			return err
		}
	}
	if len(p.Manifests) == before {
		return documents[0].Errorf("this is not a config file, Helm values for kvfleet, or a TenantPolicy")
	}
	return nil
}

// isConfig also recognises a config file whose kind is missing or mistyped.
func isConfig(document yamldoc.Node) bool {
	switch kind := document.Field("kind").Text(); {
	case kind == "TenantPolicy" || isValues(document):
		return false
	case kind == configKind:
		return true
	default:
		return hasAnyKey(document, "discovery", "defaults", "overrides")
	}
}

func isValues(document yamldoc.Node) bool {
	return !hasAnyKey(document, "apiVersion", "kind") && hasAnyKey(document, chartKeys...)
}

func hasAnyKey(node yamldoc.Node, keys ...string) bool {
	return slices.ContainsFunc(node.Keys(), func(key string) bool { return slices.Contains(keys, key) })
}

// addValues checks the config in a values file, and the names of the other keys, one of which may be a
// mistyped or wrongly indented part of the config. Helm checks their values.
func (p *Proposal) addValues(values yamldoc.Node) error {
	keys := values.Keys()
	for i, key := range keys {
		if !slices.Contains(chartKeys, key) {
			return values.Field(key).Errorf(`the chart has no such value; kvfleet's settings go under "config"`)
		}
		if slices.Contains(keys[:i], key) {
			return values.Field(key).Errorf("duplicate key")
		}
	}
	file, err := decodeFile(values.Field(valuesConfigKey), yamldoc.Helm)
	if err != nil {
		return err
	}
	return p.setFile(values, file)
}

func (p *Proposal) setFile(document yamldoc.Node, file File) error {
	if p.File != nil {
		first := p.File.positions.File
		return document.Errorf("%s holds the config already; give one config file or values file", first)
	}
	p.File = &file
	return nil
}

// addManifests takes one Kubernetes object, or a list such as `kubectl get -o yaml` prints.
func (p *Proposal) addManifests(document yamldoc.Node) error {
	objects := []yamldoc.Node{document}
	if strings.HasSuffix(document.Field("kind").Text(), "List") {
		objects = document.Field("items").Items()
	}
	for _, object := range objects {
		kind := object.Field("kind").Text()
		inGroup := strings.HasPrefix(object.Field("apiVersion").Text(), v1alpha1.GroupVersion.Group+"/")
		if kind != "" && kind != "TenantPolicy" && !inGroup {
			continue
		}
		manifest, err := decodeManifest(object)
		if err != nil {
			return err
		}
		sameName := func(m Manifest) bool { return m.Name == manifest.Name && m.Namespace == manifest.Namespace }
		if slices.ContainsFunc(p.Manifests, sameName) {
			return object.Errorf("%s is given twice", manifest.Source())
		}
		p.Manifests = append(p.Manifests, manifest)
	}
	return nil
}

func decodeManifest(object yamldoc.Node) (Manifest, error) {
	version := v1alpha1.GroupVersion.String()
	if object.Field("apiVersion").Text() != version || object.Field("kind").Text() != "TenantPolicy" {
		return Manifest{}, object.Errorf(
			`want "apiVersion: %s" with "kind: Config" or "kind: TenantPolicy", or Helm values for kvfleet`, version)
	}
	if err := CheckObjectKeys(object.Keys()); err != nil {
		return Manifest{}, object.Errorf("%w", err)
	}
	name, namespace := object.Field("metadata").Field("name"), object.Field("metadata").Field("namespace")
	if err := isObjectName(name.Text()); err != nil {
		return Manifest{}, name.Errorf("%w", err)
	}
	if err := orEmpty(isNamespace)(namespace.Text()); err != nil {
		return Manifest{}, namespace.Errorf("%w", err)
	}
	spec, err := decodeSpec(object.Field("spec"), yamldoc.Kubectl)
	return Manifest{Object: Object{Name: name.Text(), Spec: spec}, Namespace: namespace.Text()}, err
}

// RemoveMisplaced removes the manifests that name another namespace than the given one, and returns a
// message for each.
func (p *Proposal) RemoveMisplaced(leaseNamespace string) (messages []string) {
	p.Manifests = slices.DeleteFunc(p.Manifests, func(m Manifest) bool {
		if m.Namespace == "" || m.Namespace == leaseNamespace {
			return false
		}
		messages = append(messages, fmt.Sprintf(
			"%s is in the namespace %s, and kvfleet reads only those in %s", m.Source(), m.Namespace, leaseNamespace))
		return true
	})
	return messages
}

// ApplyTo returns the settings as they would be: with the proposed config file in place of theirs, and
// with each manifest added or in place of the TenantPolicy of its name.
func (p *Proposal) ApplyTo(settings Settings) *Settings {
	if p.File != nil {
		settings.File = *p.File
	}
	objects := map[string]Object{}
	for _, object := range settings.Objects {
		objects[object.Name] = object
	}
	for _, manifest := range p.Manifests {
		objects[manifest.Name] = manifest.Object
	}
	settings.Objects = nil
	for _, object := range sorted(objects) {
		settings.Objects = append(settings.Objects, object)
	}
	return &settings
}

// Unmatched names the proposed overrides and TenantPolicies that match none of the tenants.
func (p *Proposal) Unmatched(tenants sets.Set[tenant.ID]) []string {
	unmatched := []string{}
	add := func(source string, o *v1alpha1.Override) {
		if !MatchesAny(o, tenants) {
			unmatched = append(unmatched, source+": "+*cmp.Or(o.Tenant, o.Namespace))
		}
	}
	if p.File != nil {
		for i := range p.File.Overrides {
			add(overrideKey(i), &p.File.Overrides[i])
		}
	}
	for _, manifest := range p.Manifests {
		add(manifest.Source(), &manifest.Spec)
	}
	return unmatched
}
