# Settings of `make bench`, on its command line or in the environment:
#
#   BENCH         a pattern for `go test -bench`, such as Fleet/kvfleet/=1000/drain; all by default
#   KCCM          the path of cloud-provider-kubevirt's binary, to measure it too
#   TENANTS       sizes of Fleet (20,100,1000); the largest also goes through the later stages
#   KCCM_TENANTS  the largest of them that cloud-provider-kubevirt is run for (100)
#   VMS           sizes of Propagation (3,100)
#   NODES         sizes of LargeTenant (100,1000)
#   SAMPLES       changes in one series of measurements (100)
#   FLOOD         changes a second by the tenant that floods (200)
#   SETTLE        seconds between serving a fleet and reading memory (10)
#   REST          seconds for which a fleet at rest is watched (30)
#   PROFILES      an existing folder, by its absolute path, for a heap profile of each reading
BENCH ?= .
BENCH_RESULTS ?= bin/bench.txt

.PHONY: bench bench-chart

bench: build ## Measure speed and memory on real API servers; needs Linux (BENCH, TENANTS, KCCM)
	@hack/assets.sh >/dev/null
	set -o pipefail; KVFLEET_BIN=$(abspath $(KVFLEET)) KCCM='$(abspath $(KCCM))' \
		go test -tags=bench -run='^$$' -bench='$(value BENCH)' -timeout=2h ./e2e/bench | tee $(BENCH_RESULTS)

bench-chart: ## Draw docs/memory.svg from the last `make bench`, which needs KCCM for it
	svg=$$(go run ./e2e/bench/chart <$(BENCH_RESULTS)) && echo "$$svg" >docs/memory.svg
