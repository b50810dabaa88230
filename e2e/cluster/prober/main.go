// Command prober is the client that the cluster suite runs in a Pod.
package main

import (
	"log"
	"os"

	"github.com/kvfleet/kvfleet/e2e/cluster/internal/probe"
)

func main() {
	if err := probe.Run(os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}
