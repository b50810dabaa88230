#!/usr/bin/env bash
# Builds the static binary of a release for one platform, and prints its path. The archives and the
# image hold this same file. The Dockerfile must build with the same flags.
set -euo pipefail

if (($# != 2)); then
	echo "usage: $0 VERSION OS/ARCH" >&2
	exit 2
fi
version=$1 platform=$2
cd "$(dirname "$0")/.."

binary=$PWD/bin/release/${platform/\//_}/kvfleet
echo "Building kvfleet $version for $platform" >&2
GOFLAGS='' CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
	go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$version" -o "$binary" ./cmd/kvfleet
echo "$binary"
