package v1alpha1

// Config is the file given to --config.
type Config struct {
	// +required
	// +kubebuilder:validation:Enum=kvfleet.io/v1alpha1
	APIVersion string `json:"apiVersion,omitzero" yaml:"apiVersion"`
	// +required
	// +kubebuilder:validation:Enum=Config
	Kind string `json:"kind,omitzero" yaml:"kind"`
	// Discovery finds tenants by the name of their Secret. Changing it needs a restart.
	Discovery Discovery `json:"discovery,omitzero" yaml:"discovery"`
	// Defaults applies to every tenant.
	Defaults Policy `json:"defaults,omitzero" yaml:"defaults"`
	// Overrides apply over the defaults: first those by namespace, then those by tenant.
	Overrides []Override `json:"overrides,omitzero" yaml:"overrides"`
}

// Discovery finds tenants whose Secret has no label. Set both keys, or neither.
type Discovery struct {
	// SecretName is the name of the Secrets that each announce a tenant.
	SecretName string `json:"secretName,omitzero" yaml:"secretName"`
	// TenantName is a template for that tenant's name, in which .Name is the Secret's name.
	TenantName string `json:"tenantName,omitzero" yaml:"tenantName"`
}

// Override is a policy for some tenants.
//
// +kubebuilder:validation:XValidation:rule="has(self.__namespace__) != has(self.tenant)",message="set exactly one of namespace and tenant"
type Override struct {
	// Namespace is a glob for the namespace of a tenant's Cluster or Secret.
	// +kubebuilder:validation:Pattern=`^[^/]+$`
	Namespace *string `json:"namespace,omitzero" yaml:"namespace"`
	// Tenant is one tenant, as NAMESPACE/NAME.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`
	Tenant *string `json:"tenant,omitzero" yaml:"tenant"`
	// Policy applies to the tenants matched.
	Policy Policy `json:"policy,omitzero" yaml:"policy"`
}
