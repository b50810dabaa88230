#!/usr/bin/env bash
# Prints a directory that holds tools/cilium and Cilium's CRDs, for a release of Cilium such as 1.20.
set -euo pipefail
cd "$(dirname "$0")/../tools/cilium"

release=${1:?name a release of Cilium, such as 1.20}
module=github.com/cilium/cilium
# go.mod has the newest release, and each earlier one has a file of its own. `go mod tidy` ignores build tags, so
# refresh such a file with `go list -mod=mod -modfile=1.19.mod -tags=cilium1.19 -deps .`.
modfile=go.mod
[[ ! -f $release.mod ]] || modfile=$release.mod
version=$(go list -modfile="$modfile" -m -f '{{.Version}}' $module)
if [[ $version != v$release.* ]]; then
	echo "tools/cilium has no module file for Cilium $release" >&2
	exit 1
fi
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kvfleet/cilium-$version

[[ -x $prefix/cilium ]] || echo "Building Cilium $version into $prefix, which takes a few minutes" >&2
# Its libraries are compiled for it alone, and quicker with no optimisation or debug data.
go build -modfile="$modfile" -tags="cilium$release" -buildvcs=false \
	-gcflags='all=-N -l -dwarf=false' -gcflags=std= -ldflags='-s -w' -o "$prefix/cilium" .
crds=$(go list -modfile="$modfile" -m -f '{{.Dir}}' $module)/pkg/k8s/apis/cilium.io/client/crds
install -D -m 644 -t "$prefix/crds" \
	"$crds"/v2/cilium{loadbalancerippools,nodes}.yaml "$crds"/v2alpha1/ciliuml2announcementpolicies.yaml
echo "$prefix"
