//go:build cilium1.19

package main

import "github.com/cilium/cilium/daemon/k8s"

// Cilium 1.20 moved this cell to another package.
var podTable = k8s.PodTableCell
