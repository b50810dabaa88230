CILIUM ?= 1.20 1.19
# The suite upgrades from this release. It also requires its takeover to go dark, which shows that the checks can fail.
CILIUM_FROM := 1c29b08

.PHONY: e2e-cilium

e2e-cilium: build bin/kvfleet-$(CILIUM_FROM) ## Run beside Cilium's own code, for each release in CILIUM; needs Linux (TESTFLAGS)
	@hack/assets.sh >/dev/null
	@for release in $(CILIUM); do \
		cilium=$$(hack/cilium.sh $$release) && \
		KVFLEET_BIN=$(CURDIR)/$(KVFLEET) go test -tags=cilium -vet=off -count=1 -timeout=15m -parallel=6 -v ./e2e/cilium \
			$(TESTFLAGS) -cilium="$$cilium" -release=$(CURDIR)/bin/kvfleet-$(CILIUM_FROM) || exit; \
	done

bin/kvfleet-$(CILIUM_FROM):
	checkout=$$(mktemp -d) && trap 'rm -rf "$$checkout"' EXIT && \
		git archive $(CILIUM_FROM) | tar -x -C "$$checkout" && go build -C "$$checkout" -o $(CURDIR)/$@ ./cmd/kvfleet
