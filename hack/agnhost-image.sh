#!/usr/bin/env bash
# Usage: agnhost-image.sh AGNHOST NAME...
# Prints an archive for `ctr images import`. Its image has the program AGNHOST, and this machine's copies of the
# tools that Kubernetes' network tests run in a pod.
set -euo pipefail

agnhost=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

# add copies a program to a path in the image, with the libraries that it loads.
add() {
	install -D "$1" "$root$2"
	for library in $(ldd "$1" 2>/dev/null | grep -o '/[^ ]*'); do
		install -D "$library" "$root$library"
	done
}

add "$agnhost" /agnhost
add "$(command -v busybox)" /bin/busybox
add "$(command -v curl)" /bin/curl
# Debian's BusyBox has an nc with no UDP and a wget that crashes on -T, and its shell would prefer those.
add "$(command -v nc.openbsd)" /bin/nc
add "$(command -v wget)" /bin/wget
add "$(command -v bash)" /bin/sh
install -D -m 644 <(echo 'tries = 1') "$root/etc/wgetrc" # as in BusyBox, which the tests expect
for applet in $(busybox --list); do
	[[ -e $root/bin/$applet ]] || ln -s busybox "$root/bin/$applet"
done
install -d -m 1777 "$root/tmp"
chmod 755 "$root"

tar -c -C "$root" -f "$work/layer.tar" .
digest=$(sha256sum <"$work/layer.tar")
jq -n --arg architecture "$(go env GOARCH)" --arg layer "sha256:${digest%% *}" '{
	os: "linux", architecture: $architecture, rootfs: {type: "layers", diff_ids: [$layer]},
	config: {Entrypoint: ["/agnhost"], Cmd: ["pause"], Env: ["PATH=/bin"]}
}' >"$work/config.json"
jq -n '[{Config: "config.json", Layers: ["layer.tar"], RepoTags: $ARGS.positional}]' --args "$@" >"$work/manifest.json"
tar -c -C "$work" manifest.json config.json layer.tar
