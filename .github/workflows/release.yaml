# Publishes a release for each tag such as v1.2.3. A tag such as v1.2.3-rc.1 gives a pre-release.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+", "v[0-9]+.[0-9]+.[0-9]+-*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write # for the release and its files
      packages: write # for the image and the chart
      id-token: write # for signatures without a stored key
    env:
      VERSION: ${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          check-latest: true
          cache: false # A release takes nothing from the caches that other workflows write.

      - name: Name the image and the chart
        run: |
          # A registry takes only lower-case names.
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "CHARTS=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts" >>"$GITHUB_ENV"

      - name: Install Helm and cosign
        run: |
          for tool in helm cosign; do
            dirname "$(hack/tool.sh "$tool")" >>"$GITHUB_PATH"
          done

      - name: Build the archives, the image, the chart and the SBOMs
        run: make dist VERSION="$VERSION" IMG="$IMAGE:$VERSION"

      - name: Run the image
        run: hack/check-image.sh "dist/kvfleet_${VERSION}_image.tar"

      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          cosign login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"

      - name: Push and sign the image
        run: |
          digest=$(make --silent image VERSION="$VERSION" IMG="$IMAGE:$VERSION")
          # The image is built again for the push, and must be the one that was just run.
          diff dist/image-digest.txt - <<<"$digest"
          cosign sign --yes --recursive "$IMAGE@$digest"

      - name: Push and sign the chart
        run: |
          helm push "dist/kvfleet-${VERSION#v}.tgz" "oci://$CHARTS" 2>&1 | tee "$RUNNER_TEMP/chart.log"
          digest=$(sed -n 's/^Digest: //p' "$RUNNER_TEMP/chart.log")
          cosign sign --yes "$CHARTS/kvfleet@$digest"

      - name: Sign the checksums, which cover every other file
        run: cosign sign-blob --yes --bundle dist/checksums.txt.sigstore.json dist/checksums.txt

      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          flags=(--verify-tag --title "$VERSION" --notes "See $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$VERSION/CHANGELOG.md")
          if [[ $VERSION == *-* ]]; then
            flags+=(--prerelease)
          fi
          gh release create "$VERSION" "${flags[@]}" dist/*
