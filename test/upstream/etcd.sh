#!/usr/bin/env bash
# Builds the releases of etcd that the tests upgrade from, and prints a directory that holds them as SKEG_BINARIES does.
# Each directory etcd-VERSION here is a Go module whose tool is upstream's server. What has been built is kept.
set -euo pipefail
cd "$(dirname "$0")"
out=${XDG_CACHE_HOME:-$HOME/.cache}/skeg/upstream
export CGO_ENABLED=0

for module in etcd-*; do
	program=$out/${module#etcd-}/bin/etcd
	[ ! -x "$program" ] || continue
	echo "building $module" >&2
	go build -C "$module" -ldflags '-s -w' -o "$program.partial" tool
	mv "$program.partial" "$program"
done
echo "$out"
