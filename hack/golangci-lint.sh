#!/usr/bin/env bash
# Runs the pinned golangci-lint, and installs it on first use.
set -euo pipefail

version=2.12.2
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kvfleet/golangci-lint-$version

if [[ ! -x $prefix/bin/golangci-lint ]]; then
	echo "Installing golangci-lint $version into $prefix" >&2
	if conda=$(command -v micromamba || command -v conda); then
		"$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "golangci-lint=$version" >&2
	else
		GOFLAGS='' GOBIN=$prefix/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
	fi
fi

# Its cache goes by a package's content but holds findings by absolute path. Shared between checkouts, it
# reports another's files, to which neither exclusions nor nolint comments are applied.
export GOLANGCI_LINT_CACHE=${GOLANGCI_LINT_CACHE:-$prefix/cache$PWD}
exec "$prefix/bin/golangci-lint" "$@"
