// Package config forwards to package policy, until its last importers have moved.
package config

import "github.com/kvfleet/kvfleet/pkg/internal/policy"

type (
	// Config is policy.Settings.
	Config = policy.Settings
	// Sources is policy.Sources.
	Sources = policy.Sources
)

// Load is policy.Load.
var Load = policy.Load
