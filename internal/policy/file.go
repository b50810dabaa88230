package policy

import (
	"errors"
	"fmt"

	"github.com/kvfleet/kvfleet/internal/policy/yamldoc"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

const configKind = "Config"

// File is a config file that has been checked.
type File struct {
	v1alpha1.Config
	positions yamldoc.Positions
}

// ParseFile reads and checks a config file. An error is one line, with the file, line, key and cause.
func ParseFile(name string, data []byte) (File, error) {
	document, err := yamldoc.ParseOne(name, data)
	if err != nil {
		return File{}, err
	}
	return decodeFile(document, yamldoc.Direct)
}

func decodeFile(node yamldoc.Node, reader yamldoc.Reader) (file File, err error) {
	file.positions, err = yamldoc.Decode(node, reader, &file.Config)
	if err != nil {
		return File{}, err
	}
	version := v1alpha1.GroupVersion.String()
	r := resolver{errorAt: file.positions.ErrorAt}
	r.text("apiVersion", &file.APIVersion, orEmpty(oneOf(version)))
	r.text("kind", &file.Kind, orEmpty(oneOf(configKind)))
	if reader == yamldoc.Helm { // the chart adds both
		file.APIVersion, file.Kind = version, configKind
	}
	if file.APIVersion == "" || file.Kind == "" {
		r.fail("", fmt.Errorf(`the file must have "apiVersion: %s" and "kind: %s"`, version, configKind))
	}
	if r.err != nil {
		return File{}, r.err
	}
	if err := file.Check(); err != nil {
		return File{}, err
	}
	return file, nil
}

// Check returns the first fault in the file's values. ParseFile calls it, so only a File that was decoded
// from JSON needs it.
func (f File) Check() error {
	if err := checkDiscovery(f.Discovery, f.errorsBelow("discovery")); err != nil {
		return err
	}
	defaults := newResolver(exampleTenant, f.errorsBelow("defaults"))
	defaults.policy(f.Defaults.DeepCopy())
	if defaults.err != nil {
		return defaults.err
	}
	if err := atMost(maxOverrides, len(f.Overrides)); err != nil {
		return f.positions.ErrorAt("overrides", err)
	}
	for i := range f.Overrides {
		if err := checkOverride(&f.Overrides[i], exampleTenant, f.errorsBelow(overrideKey(i))); err != nil {
			return err
		}
	}
	return nil
}

func (f File) errorsBelow(parent string) errorFunc {
	return errorFunc(f.positions.ErrorAt).below(parent)
}

func checkDiscovery(discovery v1alpha1.Discovery, errorAt errorFunc) error {
	if discovery == (v1alpha1.Discovery{}) {
		return nil
	}
	if discovery.SecretName == "" || discovery.TenantName == "" {
		return errorAt("", errors.New("set both secretName and tenantName, or neither"))
	}
	r := newResolver(exampleTenant, errorAt)
	r.text("secretName", &discovery.SecretName, isSecretName)
	r.template("tenantName", &discovery.TenantName, isTenantName)
	return r.err
}

func overrideKey(index int) string { return yamldoc.Index("overrides", index) }
