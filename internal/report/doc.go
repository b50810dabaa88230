// Package report publishes the status of a replica's tenants: a TenantReport for each, and Events on its
// Cluster or Secret.
//
// A report is written only when it changes, so its age says nothing. The replica therefore also notes its
// Progress on its membership Lease, which it renews anyway. `kvfleet status` reads both.
package report

// +kubebuilder:rbac:groups=kvfleet.io,resources=tenantreports,verbs=list;watch;create;patch;delete
// +kubebuilder:rbac:groups=kvfleet.io,resources=tenantreports/status,verbs=patch
