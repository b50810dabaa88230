// Command kvfleet gives every tenant cluster of a KubeVirt infra cluster its load balancers and its
// Node life cycle.
package main

import (
	"os"

	"github.com/kvfleet/kvfleet/pkg/cli"
)

func main() { os.Exit(cli.Main()) }
