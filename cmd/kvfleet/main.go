// Command kvfleet gives every tenant cluster of a KubeVirt infra cluster its load balancers and its
// Node life cycle.
package main

import (
	"os"

	// The image holds nothing but this program, so it brings the public CA certificates along. They
	// are used only where the system has none, for a kubeconfig that names no CA.
	_ "golang.org/x/crypto/x509roots/fallback"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/kvfleet/kvfleet/internal/cli"
)

// version is set by the linker in a release.
var version string

func main() {
	os.Exit(cli.Execute(signals.SetupSignalHandler(), version, os.Args[1:], os.Stdout, os.Stderr))
}
