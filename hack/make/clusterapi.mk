.PHONY: e2e-clusterapi

e2e-clusterapi: ## Send real packets while Cluster API's core controller replaces workers; needs root (TESTFLAGS)
	@CLUSTER_API_DIR=$$(hack/clusterapi.sh) && export CLUSTER_API_DIR && \
		hack/traffic.sh -tags=traffic,clusterapi -run=TestClusterAPI $(TESTFLAGS)
