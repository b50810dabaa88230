#!/usr/bin/env bash
# Packages the chart into DIRECTORY, with the given version and with IMAGE as its default image.
set -euo pipefail

if (($# != 3)); then
	echo "usage: $0 VERSION IMAGE DIRECTORY" >&2
	exit 2
fi
version=$1 image=$2 directory=$3
root=$(dirname "$0")/..

# A chart needs a semantic version, which a checkout without a tag does not have.
chart_version=${version#v}
[[ $chart_version =~ ^[0-9]+\.[0-9]+\.[0-9]+ ]] || chart_version=0.0.0-git-$version

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$root/config/chart" "$work/chart"
sed "s|^image: kvfleet:dev$|image: \"$image\"|" "$root/config/chart/values.yaml" >"$work/chart/values.yaml"
helm=$("$root/hack/tool.sh" helm)
"$helm" package "$work/chart" --version "$chart_version" --app-version "$version" --destination "$directory" >&2
