#!/usr/bin/env bash
# Fills dist/ with an archive for each platform, install.yaml, the config file's schema, and their checksums.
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
hack/manifests.sh "$image" >dist/install.yaml
cp config/config.schema.json dist/

for platform; do
	name=kvfleet_${version}_${platform/\//_}
	echo "Building $name" >&2
	CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} go build -trimpath -o "dist/$name/kvfleet" \
		-ldflags "-s -w -X main.version=$version" ./cmd/kvfleet
	cp LICENSE "dist/$name/"
	tar -C dist -czf "dist/$name.tar.gz" "$name"
	rm -r "dist/$name"
done

cd dist
shasum -a 256 ./*.tar.gz install.yaml config.schema.json >checksums.txt
