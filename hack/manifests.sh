#!/usr/bin/env bash
# Prints config/default with the given image.
set -euo pipefail

image=${1:-}
if [[ ! $image =~ ^[A-Za-z0-9][A-Za-z0-9._:/@-]*$ ]]; then
	echo "\"$image\" is not an image; set IMG=REGISTRY/kvfleet:TAG" >&2
	exit 2
fi
cd "$(dirname "$0")/.."
kustomize=$(hack/tool.sh kustomize)
"$kustomize" build config/default | sed "s|image: kvfleet:dev$|image: $image|"
