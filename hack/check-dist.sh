#!/usr/bin/env bash
# Gets kvfleet as users do, from a release archive and by `go install`, and has each serve a tenant.
# Both come from a clone, so only what is committed is checked.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "file://$PWD" "$work/clone"
(
	cd "$work/clone"
	make dist VERSION=v0.0.0-check DIST_PLATFORMS="$(go env GOOS)/$(go env GOARCH)"
	(cd dist && shasum -a 256 --check checksums.txt)
	mkdir "$work/archive"
	tar -xzf dist/*"_$(go env GOARCH).tar.gz" -C "$work/archive" --strip-components=1
	GOBIN=$work/installed go install ./cmd/kvfleet
)
rm -rf "$work/clone"

"$work/archive/kvfleet" version | grep v0.0.0-check
for source in archive installed; do
	KVFLEET_BIN=$work/$source/kvfleet go test -count=1 ./e2e/commands
done
