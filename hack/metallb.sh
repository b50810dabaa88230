#!/usr/bin/env bash
# Prints a directory that holds MetalLB's controller, speaker and CRDs, and fills it on first use.
set -euo pipefail
cd "$(dirname "$0")/../tools/metallb"

module=go.universe.tf/metallb
version=$(go list -m -f '{{.Version}}' $module)
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kvfleet/metallb-$version

if [[ ! -x $prefix/speaker ]]; then
	echo "Building MetalLB $version into $prefix, which takes a few minutes" >&2
	building=$prefix/building.$$
	trap 'rm -rf "$building"' EXIT
	# It needs newer Kubernetes libraries than kvfleet, so they are compiled for it alone, and quicker
	# with no optimisation or debug data. The standard library is the one that etcd's build has compiled.
	GOFLAGS='' go build -gcflags='all=-N -l -dwarf=false' -gcflags=std= -ldflags='-s -w' -o "$building/" $module/controller $module/speaker
	install -D -m 644 -t "$prefix/crds" "$(go list -m -f '{{.Dir}}' $module)"/config/crd/bases/*.yaml
	mv "$building/controller" "$building/speaker" "$prefix"
fi
echo "$prefix"
