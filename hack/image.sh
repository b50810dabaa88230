#!/usr/bin/env bash
# Writes the image as an OCI archive, pushes it if IMAGE is not empty, and prints its digest.
# The same commit, version and Go toolchain always give the same digest.
set -euo pipefail

if (($# < 4)); then
	echo "usage: $0 VERSION ARCHIVE IMAGE linux/ARCH..." >&2
	exit 2
fi
version=$1 archive=$2 image=$3
shift 3
[[ $archive == /* ]] || archive=$PWD/$archive
cd "$(dirname "$0")/.."

binaries=()
for platform; do
	if [[ $platform != linux/* ]]; then
		echo "An image is for linux/ARCH, not for $platform" >&2
		exit 2
	fi
	binary=$(hack/binary.sh "$version" "$platform")
	binaries+=("${platform#linux/}=$binary")
done

created=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 0)}
go run -C tools/image . -version="$version" -created="$created" -output="$archive" -push="$image" "${binaries[@]}"
