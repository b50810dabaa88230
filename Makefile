SHELL := bash
.DEFAULT_GOAL := help
MAKEFLAGS += --no-print-directory

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
KVFLEET := bin/kvfleet
CONTROLLER_GEN := go tool -modfile=tools/go.mod controller-gen
# Suites that `go test ./...` leaves out are behind these build tags.
SUITE_TAGS := traffic,soak,bench,cluster,upgrade,image,cilium,conformance,clusterapi,kubevip
PACKAGES ?= ./...
# Under the race detector each program would sleep a second before it exits, and the tests run hundreds.
export GORACE ?= atexit_sleep_ms=0

.PHONY: help build demo demo-up test lint generate generate-api generate-rbac generate-crds clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/kvfleet
	@echo "Building $(KVFLEET); the first build takes a few minutes" >&2
	@go build -ldflags "-X main.version=$(VERSION)" -o $(KVFLEET) ./cmd/kvfleet

demo: build ## Watch kvfleet serve a tenant on real API servers; needs no Docker or cluster
	@hack/assets.sh >/dev/null
	@go build -o bin/demo ./e2e/demo
	@KVFLEET_BIN=$(KVFLEET) exec bin/demo $(DEMO_FLAGS)

demo-up: DEMO_FLAGS := -stay
demo-up: demo ## Run the demo, then stay up with kubeconfigs to play with

# go vet is left to `make lint`, which runs all of its checks.
test: ## Run unit, property and end-to-end tests with the race detector (PACKAGES, TESTFLAGS)
	@hack/assets.sh >/dev/null
	go build -race -o $(KVFLEET)-race ./cmd/kvfleet
	KVFLEET_BIN=$(CURDIR)/$(KVFLEET)-race go test -race -vet=off -count=1 -timeout=15m $(TESTFLAGS) $(PACKAGES)

lint: ## Run go vet and golangci-lint on all code and tests
	GOGC=300 go vet -tags=$(SUITE_TAGS) $(PACKAGES)
	hack/golangci-lint.sh run --build-tags=$(SUITE_TAGS) $(PACKAGES)

generate: generate-api generate-rbac generate-crds ## Refresh the generated files

generate-api:
	$(CONTROLLER_GEN) object crd paths=./pkg/apis/... output:crd:dir=bin/crds
	go run -C tools ./crd <bin/crds/kvfleet.io_tenantpolicies.yaml >config/crd/kvfleet.io_tenantpolicies.yaml
	cp bin/crds/kvfleet.io_tenantreports.yaml config/crd/
	go run -C tools ./schema >config/config.schema.json

generate-rbac:
	$(CONTROLLER_GEN) rbac:roleName=kvfleet paths='{./internal/...,./pkg/...,./providers/...}' output:rbac:dir=config/rbac

# controller-gen takes every kind in the package for a CRD; the lab needs two of them.
generate-crds:
	$(CONTROLLER_GEN) crd:maxDescLen=0,allowDangerousTypes=true paths=kubevirt.io/api/core/v1 output:crd:dir=bin/crds
	cp bin/crds/kubevirt.io_virtualmachine{s,instances}.yaml e2e/internal/lab/crds/

clean: ## Remove what was built
	rm -rf bin dist

include $(wildcard hack/make/*.mk)
