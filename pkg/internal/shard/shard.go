// Package shard forwards to package leases, until its last importers have moved.
package shard

import "github.com/kvfleet/kvfleet/pkg/internal/leases"

// RoleLabel is leases.RoleLabel.
const RoleLabel = leases.RoleLabel
