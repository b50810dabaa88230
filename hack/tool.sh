#!/usr/bin/env bash
# Prints the path of a tool: the one on PATH, else one that it installs once.
set -euo pipefail

name=${1:-}
case $name in
helm) conda_package=kubernetes-helm=4.2.0 go_package=helm.sh/helm/v4/cmd/helm@v4.2.4 ;;
kustomize) conda_package=kustomize=5.8.1 go_package=sigs.k8s.io/kustomize/kustomize/v5@v5.8.1 ;;
actionlint) conda_package=actionlint=1.7.12 go_package=github.com/rhysd/actionlint/cmd/actionlint@v1.7.12 ;;
syft) conda_package=syft=1.44.0 go_package=github.com/anchore/syft/cmd/syft@v1.44.0 ;;
cosign) conda_package=cosign=3.0.4 go_package=github.com/sigstore/cosign/v3/cmd/cosign@v3.0.4 ;;
promtool) ;;
*)
	echo "usage: $0 helm|kustomize|actionlint|syft|cosign|promtool" >&2
	exit 2
	;;
esac

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kvfleet/$name${conda_package:+-${conda_package#*=}}
if command -v "$name" || command -v "$prefix/bin/$name"; then
	exit
fi

# The program is moved into place whole, so that two runs at once cannot see half of it.
mkdir -p "$prefix/bin"
work=$(mktemp -d "$prefix/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
echo "Installing $name into $prefix" >&2
if [[ $name == promtool ]]; then
	# conda-forge does not have it. Unpacking Debian's package needs no root and starts no service.
	if ! { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } >&2; then
		echo 'Put promtool, from a Prometheus release, on PATH; on Debian or Ubuntu, "apt-get update" is enough' >&2
		exit 1
	fi
	dpkg-deb --extract ./*.deb .
elif conda=$(command -v micromamba || command -v conda); then
	"$conda" create --quiet --yes --prefix "$work/usr" --override-channels --channel conda-forge "$conda_package" >&2
else
	GOFLAGS='' GOBIN=$work/usr/bin go install "$go_package"
fi
cp "usr/bin/$name" . # conda makes hard links, and mv refuses to put one over another
mv "$name" "$prefix/bin/"
echo "$prefix/bin/$name"
