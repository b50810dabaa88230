#!/usr/bin/env bash
# Runs the image in an OCI archive, for this machine's architecture, and has it serve a tenant.
set -euo pipefail

if (($# != 1)); then
	echo "usage: $0 ARCHIVE" >&2
	exit 2
fi
archive=$(realpath "$1")
cd "$(dirname "$0")/.."

# The test needs root for the container's namespaces and user. It gets a network of its own, with only
# loopback, so the servers and Cluster API's CRDs are fetched first.
KUBEBUILDER_ASSETS=$(hack/assets.sh)
go mod download "sigs.k8s.io/cluster-api@$(go list -m -f '{{.Version}}' sigs.k8s.io/cluster-api/api)"
go test -tags=image -c -vet=off -o bin/image.test ./e2e/install
as_root=()
((EUID == 0)) || as_root=(sudo)
cd e2e/install
exec "${as_root[@]}" env "PATH=$PATH" "GOMODCACHE=$(go env GOMODCACHE)" "KUBEBUILDER_ASSETS=$KUBEBUILDER_ASSETS" \
	unshare --net sh -ec 'ip link set lo up; exec "$@"' sh \
	../../bin/image.test -test.v -test.run '^TestImage' -archive "$archive"
