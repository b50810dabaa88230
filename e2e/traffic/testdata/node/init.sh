#!/usr/bin/env bash
# The first process of a node. It puts the machine out of reach, and then runs containerd and the kubelet.
set -euo pipefail
(($$ == 1)) || { echo "This is no fresh PID namespace: use start.sh" >&2 && exit 1; }
: "${NODE_NAME:?}" "${POD_RANGE:?}" "${DNS_ADDRESS:?}" "${KUBECONFIG:?}" "${KUBELET:?}" "${IMAGE_ARCHIVE:?}"
hostname "$NODE_NAME"

# The node writes only to memory. The kubeconfig is in the lab's /run, so it is copied before that is hidden.
mount -t tmpfs tmpfs /var/lib
cp -r "$(dirname "$0")" /var/lib/node
cp "$KUBECONFIG" /var/lib/node/kubeconfig
cd /var/lib/node
mount -t tmpfs tmpfs /var/log
mount -t tmpfs tmpfs /run
mount -o remount,bind,ro /

# In a cgroup namespace, each of these mounts shows only the node's own cgroup.
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
	[[ -n $controllers ]] || continue
	mkdir "/sys/fs/cgroup/${controllers#name=}"
	mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
done </proc/self/cgroup

# Only the sysctls of the network namespace stay writable. The kubelet insists on values for some others,
# which belong to the whole machine, so it sees files in their place.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp -p /run)
	echo "${setting#*=}" >"$file"
	mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --bind /dev/null /dev/kmsg # the kubelet would read the machine's kernel log
mount --make-rshared /

mkdir cni
jq -n --arg range "$POD_RANGE" '{cniVersion: "1.0.0", name: "pods", plugins: [{
	type: "ptp", ipam: {type: "host-local", subnet: $range, routes: [{dst: "0.0.0.0/0"}]}
}]}' >cni/pods.conflist

containerd --config=containerd.toml &
ctr --connect-timeout=60s --namespace=k8s.io images import "$IMAGE_ARCHIVE"
"$KUBELET" --config=kubelet.yaml --kubeconfig=kubeconfig --cloud-provider=external --cluster-dns="$DNS_ADDRESS" &
# The shell stays, to reap the processes that containerd leaves to it.
wait -n
