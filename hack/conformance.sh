#!/usr/bin/env bash
# Runs Kubernetes' own LoadBalancer tests in the traffic lab. Arguments go to `go test`. See docs/contributing.md.
set -euo pipefail
cd "$(dirname "$0")/.."

needs() {
	echo "The conformance tests need $*" >&2
	exit 1
}

[[ $(uname) == Linux ]] || needs "Linux, for its namespaces."
((EUID == 0)) || needs 'root, to run kubelets: sudo env "PATH=$PATH" make e2e-conformance'
[[ -d /sys/fs/cgroup/devices ]] || needs "cgroup v1."
programs=(ip iptables nft conntrack unshare containerd ctr runc busybox curl wget jq nc.openbsd)
if ! hash "${programs[@]}" || [[ ! -x /usr/lib/cni/ptp ]]; then
	needs "these packages of Debian: iproute2 iptables nftables conntrack util-linux containerd runc" \
		"containernetworking-plugins busybox curl wget jq netcat-openbsd"
fi
hash micromamba 2>/dev/null || hash conda 2>/dev/null || needs "micromamba or conda."

CONFORMANCE_DIR=$(hack/conformance-assets.sh)
# Unlike its namespaces, a node's cgroups outlive its processes. Their names start with this.
NODE_CGROUP=kvfleet-conformance-$$
export CONFORMANCE_DIR NODE_CGROUP
trap 'find /sys/fs/cgroup -ignore_readdir_race -type d -path "*/$NODE_CGROUP-*" -delete' EXIT

# The cases wait for most of their time, so all run at once.
hack/traffic.sh -tags=traffic,conformance -run=TestConformance -parallel=20 -timeout=40m "$@"
