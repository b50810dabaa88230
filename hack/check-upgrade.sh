#!/usr/bin/env bash
# Builds an earlier release from this repository's history, and runs it beside bin/kvfleet.
set -euo pipefail
cd "$(dirname "$0")/.."

release=$(mktemp -d)
trap 'rm -rf "$release"' EXIT
git archive "$1" | tar -x -C "$release"
go build -C "$release" -o kvfleet ./cmd/kvfleet

hack/assets.sh >/dev/null
KVFLEET_BIN=$PWD/bin/kvfleet go test -tags=upgrade -count=1 -v ./e2e/upgrade -release="$release"
