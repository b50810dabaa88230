#!/usr/bin/env bash
# Usage: start.sh NETNS
# Runs init.sh in a VM's network namespace, with cgroups and all other namespaces of its own.
set -euo pipefail

while IFS=: read -r _ controllers path; do
	[[ -n $controllers ]] || continue # the hierarchy of cgroup v2
	parent=/sys/fs/cgroup/${controllers#name=}$path
	own=$parent/${NODE_CGROUP:?}-$1
	mkdir "$own"
	if [[ $controllers == cpuset ]]; then # a new one has no CPUs and no memory
		cat "$parent/cpuset.cpus" >"$own/cpuset.cpus"
		cat "$parent/cpuset.mems" >"$own/cpuset.mems"
	fi
	echo $$ >"$own/cgroup.procs"
done <<<"$(</proc/self/cgroup)"

exec ip netns exec "$1" unshare --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc \
	"$(dirname "$0")/init.sh"
