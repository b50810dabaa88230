IMG ?=
IMAGE_PLATFORMS ?= linux/amd64,linux/arm64
DIST_PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
# The first release.
FROM ?= b5444c9

.PHONY: image deploy dist check-dist check-upgrade manifest-tools generate-chart

image: ## Build the image for amd64 and arm64 with Docker, and push it to IMG
	$(if $(IMG),,$(error set IMG=REGISTRY/kvfleet:TAG))
	docker buildx build --platform=$(IMAGE_PLATFORMS) --build-arg=VERSION=$(VERSION) --tag=$(IMG) --push .

deploy: ## Install kvfleet, with the image IMG, in kubectl's current cluster
	@manifests=$$(hack/manifests.sh '$(IMG)') && kubectl apply -f - <<<"$$manifests"

dist: ## Write archives, install.yaml for the image IMG, the config schema and checksums to dist/ (DIST_PLATFORMS)
	hack/dist.sh '$(or $(VERSION),dev)' '$(or $(IMG),kvfleet:dev)' $(DIST_PLATFORMS)

check-dist: ## Serve tenants with the binaries from a release archive and from go install
	hack/check-dist.sh

check-upgrade: build ## Roll a fleet from the release FROM to this checkout and back, under that release's roles
	hack/check-upgrade.sh '$(FROM)'

generate: generate-chart

# A chart cannot read files outside its folder.
generate-chart: generate-api
	cp config/crd/kvfleet.io_*.yaml config/chart/crds/
	cp config/monitoring/alerts.yaml config/chart/files/

test: manifest-tools

# Only Debian and its kin can fetch promtool. Elsewhere its tests are skipped, but never in CI.
manifest-tools:
	@for tool in helm kustomize; do hack/tool.sh $$tool >/dev/null || exit; done
	@hack/tool.sh promtool >/dev/null || test "$$CI" != true
