# Settings of `make bench` and `make simulate`, on the command line or in the environment:
#
#   BENCH         a pattern for `go test -bench`, such as Fleet/kvfleet/=1000/rest; all by default
#   KCCM          the path of cloud-provider-kubevirt's binary, to measure it too
#   TENANTS       sizes of Fleet (20,100,1000); the largest also goes through the later stages, and
#                 is the larger size of SimulatedStart
#   KCCM_TENANTS  the largest of them that cloud-provider-kubevirt is run for (100)
#   VMS           sizes of Propagation (3,100)
#   NODES         sizes of LargeTenant (100,1000)
#   SERVICES      the smaller size of ClusterServices and Edit (80); Edit/vmi-label has an eighth
#   ROUNDS        rounds of which a ratio is the median (3)
#   SAMPLES       changes in one round (Edit 15, Resumption 25, Propagation 30 of each kind, the others 100)
#   FLOOD         changes a second by the tenant that floods (200)
#   LIMIT_KIB     limits.cacheBytes in ByteLimit (2048)
#   SETTLE        seconds between serving a fleet and reading memory (10)
#   REST          seconds for which a fleet at rest is watched (150)
#   SIM_TENANTS   tenants in the simulation (10000)
#   SIM_REPLICAS  replicas that share them (10)
#   SIM_RUNS      how many of those are run, one after the other (all)
#   PROFILES      a folder for CPU and heap profiles of each measured part; profiling adds to the figures
BENCH ?= .
BENCH_RESULTS ?= bin/bench.txt

# $(call run-benchmarks,FLAGS,RESULTS)
run-benchmarks = set -o pipefail; KVFLEET_BIN=$(abspath $(KVFLEET)) KCCM='$(abspath $(KCCM))' PROFILES='$(abspath $(PROFILES))' \
	go test -tags=bench -run='^$$' $(1) -timeout=2h ./e2e/bench | tee $(2)

.PHONY: bench simulate bench-chart

bench: build ## Measure speed and memory on real API servers; needs Linux (BENCH, TENANTS, KCCM)
	@hack/assets.sh >/dev/null
	$(call run-benchmarks,-bench='$(value BENCH)' -skip=Simulation,$(BENCH_RESULTS))

simulate: build ## Run ten replicas in turn on 10,000 simulated tenants; needs Linux (SIM_RUNS)
	$(call run-benchmarks,-bench=Simulation,bin/simulation.txt)

bench-chart: ## Draw docs/memory.svg from the last `make bench`, which needs KCCM for it
	svg=$$(go run ./e2e/bench/chart <$(BENCH_RESULTS)) && echo "$$svg" >docs/memory.svg
