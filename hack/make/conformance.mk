.PHONY: e2e-conformance

e2e-conformance: ## Run Kubernetes' own LoadBalancer tests in a tenant with real kubelets; needs root (TESTFLAGS)
	@hack/conformance.sh $(TESTFLAGS)
