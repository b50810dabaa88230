package lab

import (
	"os"
	"path/filepath"
)

// InstallTenantPolicies installs the shipped CRD. The fleets of a Lab share its objects.
func (s *Server) InstallTenantPolicies() error {
	return s.installCRDs("config/crd/kvfleet.io_tenantpolicies.yaml")
}

// InstallTenantReports installs the shipped CRD.
func (s *Server) InstallTenantReports() error {
	return s.installCRDs("config/crd/kvfleet.io_tenantreports.yaml")
}

// MountedConfig is a config file that changes as a mounted ConfigMap does: the file is a symbolic link
// into a folder behind another link, which is swapped.
type MountedConfig struct {
	fleet *Fleet
	dir   string
}

// MountConfig takes the file's body after its header.
func (f *Fleet) MountConfig(body string) *MountedConfig {
	dir, err := os.MkdirTemp(f.Lab.Dir, "mount-")
	f.Must(err)
	c := &MountedConfig{fleet: f, dir: dir}
	c.Set(body)
	f.Must(os.Symlink("..data/config.yaml", filepath.Join(dir, "config.yaml")))
	return c
}

// Set replaces the body.
func (c *MountedConfig) Set(body string) {
	f, data, next := c.fleet, filepath.Join(c.dir, "..data"), filepath.Join(c.dir, "..data_tmp")
	earlier, _ := os.Readlink(data) // there is none at first
	version, err := os.MkdirTemp(c.dir, "..version-")
	f.Must(err)
	f.Must(os.WriteFile(filepath.Join(version, "config.yaml"),
		[]byte("apiVersion: kvfleet.io/v1alpha1\nkind: Config\n"+body), 0o600))
	f.Must(os.Symlink(version, next))
	f.Must(os.Rename(next, data))
	f.Must(os.RemoveAll(earlier))
}

// Flag names the file.
func (c *MountedConfig) Flag() string { return "--config=" + filepath.Join(c.dir, "config.yaml") }
