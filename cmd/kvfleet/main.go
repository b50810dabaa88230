// Command kvfleet gives every tenant cluster of a KubeVirt infra cluster its load balancers and its
// Node life cycle.
package main

import (
	"os"

	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/kvfleet/kvfleet/internal/cli"
)

// version is set by the linker in a release.
var version string

func main() {
	os.Exit(cli.Execute(signals.SetupSignalHandler(), version, os.Args[1:], os.Stdout, os.Stderr))
}
