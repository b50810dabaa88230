//go:build upgrade

// Package upgrade rolls an installation from each earlier release to the present binary.
package upgrade

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

var releases = flag.String("releases", "", "a directory of checkouts, each with its binary kvfleet at the top")

const (
	shards = 4
	// config is valid for every release.
	config = `defaults:
  vms: {cidrs: [10.128.0.0/9, "fd00:128::/32"]}
  services:
    annotations: {metallb.io/address-pool: tenants}
    labels: {example.com/billed-to: "{{.Namespace}}"}
`
	policyCRD = "config/crd/kvfleet.io_tenantpolicies.yaml"
)

func TestMain(m *testing.M) {
	if err := lab.Isolate(); err != nil {
		fmt.Println("Running with health checks off, because", err)
	}
	m.Run()
}

func TestUpgradeKeepsEveryAddressAndEndpoint(t *testing.T) {
	checkouts, err := os.ReadDir(*releases)
	if err != nil || len(checkouts) == 0 {
		t.Fatalf("no release in %q (%v): use `make check-upgrade`", *releases, err)
	}
	for _, checkout := range checkouts {
		t.Run(checkout.Name(), func(t *testing.T) { upgradeFrom(t, filepath.Join(*releases, checkout.Name())) })
	}
}

func upgradeFrom(t *testing.T, release string) {
	in := newInstallation(t, release)
	flags := []string{in.Config(config), fmt.Sprint("--shards=", shards)}
	earlier := in.RunRelease(in.binary, flags...)
	in.addServices()
	if in.retains {
		in.parkAndReserve()
	}
	in.exercise("The earlier release", earlier)

	// An operator applies the new CRDs and Roles, and the Deployment then replaces one Pod after another.
	crds, err := filepath.Glob(filepath.Join(in.Lab.Root, "config/crd/kvfleet.io_*.yaml"))
	in.Must(err)
	in.Must(in.Lab.Infra.ApplyFiles(append(crds, "config/rbac/role.yaml")...))
	in.Must(in.Lab.Tenants[0].ApplyFiles("config/tenant/rbac.yaml"))
	present := in.Run(flags...)
	in.exercise("Both", earlier, present)
	earlier.Stop()
	in.exercise("The present release", present)

	in.checkClusterTwinsHaveSlices()
	in.checkOnlyGrowthIsRefused()
	if in.retains {
		in.checkAddressesReturn()
	}
	in.Eventually(in.statusNamesEveryTenant)
	in.Must(lab.All(slices.Concat(in.kept, in.uninterrupted)...)())
}
