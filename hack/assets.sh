#!/usr/bin/env bash
# Prints a directory that holds etcd and kube-apiserver for the lab, and fills it on first use.
set -euo pipefail

if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
	echo "$KUBEBUILDER_ASSETS"
	exit
fi

kubernetes=1.34.3
cache=${XDG_CACHE_HOME:-$HOME/.cache}/kvfleet
prefix=$cache/kubernetes-$kubernetes
cd "$(dirname "$0")/../tools"
unset GOFLAGS # -race is meant for kvfleet, not for its tools

if [[ ! -x $prefix/bin/kube-apiserver ]]; then
	if ! conda=$(command -v micromamba || command -v conda); then
		echo "Neither micromamba nor conda is here; using setup-envtest, which has no kube-controller-manager" >&2
		exec go tool setup-envtest use "${kubernetes%.*}.x" --bin-dir "$cache/envtest" --print path
	fi
	echo "Installing Kubernetes $kubernetes from conda-forge into $prefix" >&2
	"$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "kubernetes-server=$kubernetes" >&2
fi

# Packaged builds of etcd are too old for this kube-apiserver.
if [[ ! -x $prefix/bin/etcd ]]; then
	echo "Building etcd, which takes a minute or two" >&2
	go build -o "$prefix/bin/etcd.$$" go.etcd.io/etcd/server/v3
	mv "$prefix/bin/etcd.$$" "$prefix/bin/etcd"
fi
echo "$prefix/bin"
