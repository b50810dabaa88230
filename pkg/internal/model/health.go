package model

import discoveryv1 "k8s.io/api/discovery/v1"

// HealthOf reads an endpoint's conditions.
func HealthOf(c discoveryv1.EndpointConditions) Health { return healthOf(c) }
