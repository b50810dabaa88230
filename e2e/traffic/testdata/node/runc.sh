#!/usr/bin/env bash
# Runs runc without the container's seccomp profile, so that a node loads no BPF program into the kernel.
set -euo pipefail

previous=
for argument; do
	if [[ $previous == --bundle ]]; then
		config=$(jq 'del(.linux.seccomp)' "$argument/config.json")
		echo "$config" >"$argument/config.json"
	fi
	previous=$argument
done
exec runc "$@"
