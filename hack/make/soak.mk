SEED ?= 1
SEEDS ?= 1
DURATION ?= 40s

.PHONY: soak resilience test-memory

# A seed spends much of its time waiting for Leases, so two run at once.
soak: build ## Run seeded faults against 3 replicas and 30 tenants (first SEED, number of SEEDS, DURATION of each)
	@hack/assets.sh >/dev/null
	KVFLEET_BIN=$(CURDIR)/$(KVFLEET) go test ./e2e/soak -count=1 -timeout=0 -v -parallel=2 -run TestSoak $(TESTFLAGS) \
		-seed=$(SEED) -seeds=$(SEEDS) -duration=$(DURATION)

resilience: build ## Run the failure tests with the heavy ones, and print their figures; needs Linux (TESTFLAGS)
	@hack/assets.sh >/dev/null
	KVFLEET_BIN=$(CURDIR)/$(KVFLEET) go test -tags=soak ./e2e/resilience -count=1 -timeout=20m -v $(TESTFLAGS) -measure

test-memory: build ## Run the tests that bound memory; needs Linux
	@hack/assets.sh >/dev/null
	KVFLEET_BIN=$(CURDIR)/$(KVFLEET) go test -tags=soak -vet=off ./e2e/resilience -count=1 -run 'MemoryCap|LargestCluster|CyclesLeaveNothing' $(TESTFLAGS)
