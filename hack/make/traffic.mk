.PHONY: e2e-traffic

e2e-traffic: ## Send real packets through kube-proxy to MetalLB's addresses; needs root (TESTFLAGS=-short skips the long figures)
	@hack/traffic.sh $(TESTFLAGS)
