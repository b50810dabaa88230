// Package cli is the entry point of the kvfleet program.
package cli

import (
	"os"

	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/kvfleet/kvfleet/pkg/internal/cli"
)

// version is set by the linker in a release.
var version string

// Main runs the command that the process's arguments name, and returns its exit code.
func Main() int {
	return cli.Execute(signals.SetupSignalHandler(), version, os.Args[1:], os.Stdout, os.Stderr)
}
