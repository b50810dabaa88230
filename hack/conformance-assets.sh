#!/usr/bin/env bash
# Prints a directory that holds Kubernetes' network tests, the image of their pods, kubectl and CoreDNS.
# It fills the directory on first use.
set -euo pipefail
cd "$(dirname "$0")/../tools/conformance"

version=$(go list -m -f '{{.Version}}' k8s.io/kubernetes)
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kvfleet/conformance-$version

if [[ ! -x $prefix/bin/coredns ]]; then
	echo "Installing kubectl and CoreDNS from conda-forge into $prefix" >&2
	conda=$(command -v micromamba || command -v conda)
	"$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
		kubernetes-client=1.34.3 coredns=1.8.4 >&2
fi

[[ -x $prefix/bin/conformance ]] || echo "Building the tests of Kubernetes $version, which takes several minutes" >&2
# Their libraries are compiled for them alone, and quicker with no optimisation or debug data.
GOFLAGS='' go build -buildvcs=false -gcflags='all=-N -l -dwarf=false' -gcflags=std= -ldflags='-s -w' \
	-o "$prefix/bin/" . k8s.io/kubernetes/test/images/agnhost

# The tests read this file for the names of their images. No registry has these names, so nothing is pulled.
echo 'promoterE2eRegistry: images.invalid' >"$prefix/registries.yaml"
mapfile -t names < <(KUBE_TEST_REPO_LIST=$prefix/registries.yaml "$prefix/bin/conformance" --list-images |
	grep '^images.invalid/agnhost:')
../../hack/agnhost-image.sh "$prefix/bin/agnhost" "${names[@]}" images.invalid/pause:1 >"$prefix/agnhost.tar.$$"
mv "$prefix/agnhost.tar.$$" "$prefix/agnhost.tar"
echo "$prefix"
