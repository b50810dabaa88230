apiVersion: v2
name: kvfleet
description: Load balancers and the Node life cycle for every tenant cluster on one KubeVirt cluster
type: application
version: 0.1.0
home: https://github.com/kvfleet/kvfleet
