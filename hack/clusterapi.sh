#!/usr/bin/env bash
# Prints a directory that holds Cluster API's core controller, CRDs and webhooks, and fills it on first use.
set -euo pipefail
cd "$(dirname "$0")/../tools/clusterapi"

module=sigs.k8s.io/cluster-api
version=$(go list -m -f '{{.Version}}' $module)
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kvfleet/cluster-api-$version

if [[ ! -x $prefix/core ]]; then
	echo "Building Cluster API $version into $prefix, which takes a few minutes" >&2
	building=$prefix/building.$$
	trap 'rm -rf "$building"' EXIT
	# Its libraries are compiled for it alone, and quicker with no optimisation or debug data.
	GOFLAGS='' go build -gcflags='all=-N -l -dwarf=false' -gcflags=std= -ldflags='-s -w' -o "$building/" $module/core
	config=$(go list -m -f '{{.Dir}}' $module)/core/config
	install -D -m 644 -t "$prefix/crds" "$config"/crd/bases/*.yaml
	install -m 644 "$config/webhook/manifests.yaml" "$prefix/webhooks.yaml"
	mv "$building/core" "$prefix"
fi
echo "$prefix"
