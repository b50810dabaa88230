#!/usr/bin/env bash
# Builds earlier releases from this repository's history, and upgrades each to bin/kvfleet.
set -euo pipefail
cd "$(dirname "$0")/.."

releases=$(mktemp -d)
trap 'rm -rf "$releases"' EXIT
for commit; do
	checkout=$releases/${commit//\//-}
	mkdir "$checkout"
	git archive "$commit" | tar -x -C "$checkout"
	go build -C "$checkout" -o kvfleet ./cmd/kvfleet
done

hack/assets.sh >/dev/null
KVFLEET_BIN=$PWD/bin/kvfleet go test -tags=upgrade -count=1 -timeout=20m -v ./e2e/upgrade -releases="$releases"
