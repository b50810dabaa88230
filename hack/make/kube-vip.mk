.PHONY: e2e-kube-vip

e2e-kube-vip: build ## Run with kube-vip's cloud provider, whose binary KUBE_VIP names (TESTFLAGS)
	@hack/assets.sh >/dev/null
	KVFLEET_BIN=$(CURDIR)/$(KVFLEET) KUBE_VIP='$(abspath $(KUBE_VIP))' \
		go test -tags=kubevip -vet=off -count=1 -timeout=10m -parallel=6 -v ./e2e/kubevip $(TESTFLAGS)
