# Settings of `make e2e-cluster`, besides KUBECONFIG and IMG. docs/contributing.md describes them.
GUEST_IMAGE ?= quay.io/containerdisks/debian:13
GUEST_MEMORY ?= 1Gi
APISERVER_IMAGE ?= registry.k8s.io/kube-apiserver:v1.34.3
ETCD_IMAGE ?= registry.k8s.io/etcd:3.6.5-0
SHELL_IMAGE ?= docker.io/library/busybox:1.37
MIGRATIONS ?= 10
BRIDGE ?= false
RECORD ?=

.PHONY: e2e-cluster

# The test runs by itself and with no time limit: `go test` would end it before it had cleaned up.
e2e-cluster: ## Migrate, restart and crash real VMs on the KubeVirt cluster in KUBECONFIG, served by the image IMG (RUN)
	$(if $(KUBECONFIG),,$(error set KUBECONFIG to the file for the cluster to test))
	go test -c -vet=off -tags=cluster -o bin/cluster.test ./e2e/cluster
	@cd e2e/cluster && exec ../../bin/cluster.test -test.v -test.run='$(or $(value RUN),$(if $(RECORD),TestRecord,TestMigration|TestGuestOutage))' \
		-cluster-kubeconfig='$(abspath $(KUBECONFIG))' -image='$(IMG)' -guest-image='$(GUEST_IMAGE)' -guest-memory='$(GUEST_MEMORY)' \
		-apiserver-image='$(APISERVER_IMAGE)' -etcd-image='$(ETCD_IMAGE)' -shell-image='$(SHELL_IMAGE)' \
		-migrations='$(MIGRATIONS)' -bridge='$(BRIDGE)' -record='$(abspath $(RECORD))'
