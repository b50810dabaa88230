package metrics

import "github.com/prometheus/client_golang/prometheus"

// ConfigProblems counts what the operator wrote and is not in force.
var ConfigProblems = register.NewGaugeVec(prometheus.GaugeOpts{
	Name: "kvfleet_config_problems", Help: "Files, TenantPolicies and keys that are not in force, by reason.",
}, []string{"reason"})
