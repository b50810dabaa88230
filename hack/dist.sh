#!/usr/bin/env bash
# Fills dist/ with all the files of a release. The manifests and the chart name IMAGE. Nothing is pushed.
set -euo pipefail

if (($# < 3)); then
	echo "usage: $0 VERSION IMAGE OS/ARCH..." >&2
	exit 2
fi
version=$1 image=$2
shift 2
cd "$(dirname "$0")/.."
rm -rf dist
mkdir dist

kustomize=$(hack/tool.sh kustomize)
syft=$(hack/tool.sh syft)

hack/manifests.sh "$image" >dist/install.yaml
hack/chart.sh "$version" "$image" dist
"$kustomize" build config/crd >dist/crds.yaml
"$kustomize" build config/monitoring >dist/monitoring.yaml
cp config/tenant/rbac.yaml dist/tenant-rbac.yaml
cp config/config.schema.json dist/

# archive NAME FILE... writes dist/NAME.tar.gz, which unpacks into the folder NAME.
archive() {
	local name=$1
	shift
	mkdir "dist/$name"
	cp -R "$@" "dist/$name/"
	tar -C dist -czf "dist/$name.tar.gz" "$name"
	rm -r "dist/$name"
}

# The manual links to the kustomize bases and the samples in config/.
archive "kvfleet_${version}_manual" LICENSE ./*.md docs config

linux_platforms=()
for platform; do
	name=kvfleet_${version}_${platform/\//_}
	binary=$(hack/binary.sh "$version" "$platform")
	archive "$name" LICENSE "$binary"
	SYFT_CHECK_FOR_APP_UPDATE=false "$syft" scan --quiet "file:$binary" \
		--source-name kvfleet --source-version "$version" --output "spdx-json=dist/$name.spdx.json"
	if [[ $platform == linux/* ]]; then
		linux_platforms+=("$platform")
	fi
done

if ((${#linux_platforms[@]} > 0)); then
	hack/image.sh "$version" "dist/kvfleet_${version}_image.tar" '' "${linux_platforms[@]}" >dist/image-digest.txt
fi

cd dist
checksums=$(shasum -a 256 -- *)
echo "$checksums" >checksums.txt
