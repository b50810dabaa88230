#!/usr/bin/env bash
# Runs e2e/traffic in namespaces of its own. Arguments go to `go test`. See docs/contributing.md.
set -euo pipefail
cd "$(dirname "$0")/.."

needs() {
	echo "The traffic tests need $*" >&2
	[[ ${CI:-} == true ]] && exit 1
	echo "Skipping them." >&2
	exit 0
}

has_tools() { hash ip iptables nft conntrack unshare 2>/dev/null; }

[[ $(uname) == Linux ]] || needs "Linux, for its network namespaces."
((EUID == 0)) || needs 'root, to make network namespaces: sudo env "PATH=$PATH" make e2e-traffic'

packages=(iproute2 iptables nftables conntrack util-linux)
if ! has_tools && [[ ${CI:-} == true ]]; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${packages[@]}"
fi
has_tools || needs "these packages: ${packages[*]}"

# The test is the first process of these namespaces, so nothing that it makes outlives it.
sandbox=(unshare --net --mount --pid --fork --kill-child --mount-proc)
"${sandbox[@]}" true || needs "the right to make namespaces, which a container has only when privileged."

# The sandbox has no network, so everything is fetched and built first.
KUBEBUILDER_ASSETS=$(hack/assets.sh)
for program in kube-proxy kube-controller-manager; do
	[[ -x $KUBEBUILDER_ASSETS/$program ]] ||
		needs "$program, which is not in $KUBEBUILDER_ASSETS. With micromamba or conda on PATH and KUBEBUILDER_ASSETS unset, it is installed."
done
METALLB_DIR=$(hack/metallb.sh)
if [[ -z ${KVFLEET_BIN:-} ]]; then
	make build
	KVFLEET_BIN=$PWD/bin/kvfleet
fi
export KUBEBUILDER_ASSETS METALLB_DIR KVFLEET_BIN

exec go test -tags=traffic -exec="${sandbox[*]}" -vet=off -count=1 -timeout=20m -parallel=6 -v ./e2e/traffic "$@"
