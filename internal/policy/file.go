package policy

import (
	"errors"
	"fmt"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// File is a config file that has been checked.
type File struct {
	v1alpha1.Config
	written document
}

// ParseFile reads and checks a config file. An error is one line, with the file, line, key and cause.
func ParseFile(name string, data []byte) (file File, err error) {
	if file.written, err = decode(name, data, &file.Config); err != nil {
		return File{}, err
	}
	config, version := file.DeepCopy(), v1alpha1.GroupVersion.String()
	r := resolver{id: exampleTenant, errorAt: file.written.errorAt}
	r.text("apiVersion", &config.APIVersion, orEmpty(oneOf(version)))
	r.text("kind", &config.Kind, orEmpty(oneOf("Config")))
	if config.APIVersion == "" || config.Kind == "" {
		r.fail("", fmt.Errorf(`the file must have "apiVersion: %s" and "kind: Config"`, version))
	}
	if d := config.Discovery; (d.SecretName == "") != (d.TenantName == "") {
		r.fail("discovery", errors.New("set both secretName and tenantName, or neither"))
	} else if d.SecretName != "" {
		r.text("discovery.secretName", &d.SecretName, isSecretName)
		r.template("discovery.tenantName", &d.TenantName, isTenantName)
	}
	r.within("defaults", func() { r.policy(&config.Defaults) })
	for i := range config.Overrides {
		r.within(overrideKey(i), func() { r.override(&config.Overrides[i]) })
	}
	return file, r.err
}

// ParseSpec reads and checks the JSON of a TenantPolicy's spec. It does not rely on the CRD's schema,
// which cannot check everything and may be of another version.
func ParseSpec(data []byte) (spec v1alpha1.Override, err error) {
	written, err := decode("", data, &spec)
	if err != nil {
		return spec, err
	}
	r := resolver{id: exampleTenant, errorAt: written.errorAt}
	if spec.Tenant != nil {
		r.id, _ = tenant.ParseID(*spec.Tenant) // override reports it
	}
	r.override(spec.DeepCopy())
	return spec, r.err
}

func (r *resolver) override(o *v1alpha1.Override) {
	if (o.Namespace == nil) == (o.Tenant == nil) {
		r.fail("", errors.New("set exactly one of namespace and tenant"))
	}
	r.text("namespace", o.Namespace, isNamespaceGlob)
	value(r, "tenant", o.Tenant, tenant.ParseID)
	r.within("policy", func() { r.policy(&o.Policy) })
}

// within runs checks whose keys are below the given one.
func (r *resolver) within(parent string, checks func()) {
	outer := r.errorAt
	r.errorAt = func(key string, cause error) error { return outer(join(parent, key), cause) }
	checks()
	r.errorAt = outer
}

func overrideKey(index int) string { return fmt.Sprintf("overrides[%d]", index) }
