apiVersion: v2
name: kvfleet
description: Load balancers and the Node life cycle for every tenant cluster on one KubeVirt cluster
type: application
# `make dist` replaces both versions by that of the release.
version: 0.2.0
appVersion: dev
home: https://github.com/kvfleet/kvfleet
