IMG ?=
IMAGE_PLATFORMS ?= linux/amd64,linux/arm64
DIST_PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
# The releases so far.
FROM ?= b5444c9 1c29b08

.PHONY: image check-image deploy dist check-dist check-upgrade manifest-tools generate-chart

image: ## Write the image for amd64 and arm64 to bin/image.tar, and push it to IMG if that is set; needs no Docker
	@hack/image.sh '$(or $(VERSION),dev)' bin/image.tar '$(IMG)' $$(tr , ' ' <<<'$(IMAGE_PLATFORMS)')

# This is not part of `make test`, since a static binary shares no compiled package with the tests.
check-image: ## Test the image builder, then have the image serve a tenant; needs Linux, and root or sudo
	go test -C tools/image .
	$(MAKE) image IMG= IMAGE_PLATFORMS=linux/$$(go env GOARCH)
	hack/check-image.sh bin/image.tar

deploy: ## Install kvfleet, with the image IMG, in kubectl's current cluster
	@manifests=$$(hack/manifests.sh '$(IMG)') && kubectl apply -f - <<<"$$manifests"

dist: ## Write a release for the image IMG to dist/: binaries, image, chart, manifests, manual, SBOMs (DIST_PLATFORMS)
	hack/dist.sh '$(or $(VERSION),dev)' '$(or $(IMG),kvfleet:dev)' $(DIST_PLATFORMS)

check-dist: ## Serve tenants with the binaries from a release archive and from go install
	hack/check-dist.sh

check-upgrade: build ## Roll a fleet from each release in FROM to this checkout
	hack/check-upgrade.sh $(FROM)

generate: generate-chart

# A chart cannot read files outside its folder.
generate-chart: generate-api
	cp config/crd/kvfleet.io_*.yaml config/chart/files/crds/
	go run -C tools ./chartschema ../config/config.schema.json ../config/chart/values.schema.json
	cp config/monitoring/alerts.yaml config/chart/files/

test: manifest-tools

# Only Debian and its kin can fetch promtool. Elsewhere its tests are skipped, but never in CI.
manifest-tools:
	@for tool in helm kustomize actionlint; do hack/tool.sh $$tool >/dev/null || exit; done
	@hack/tool.sh promtool >/dev/null || test "$$CI" != true
