//go:build !cilium1.19

package main

import "github.com/cilium/cilium/pkg/k8s/tables"

var podTable = tables.PodTableCell
