#!/usr/bin/env bash
# Writes the archives and packages to dist/. `make dist` runs it, and sets VERSION, LDFLAGS and ARCHES.
# One commit and one Go release give the same bytes each time.
set -euo pipefail
cd "$(dirname "$0")/.."
dist=$PWD/dist stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# Package managers must be able to order versions: v1.2.0-3-gabcdef0 comes after v1.2.0, and a bare commit before it.
if [[ $VERSION =~ ^v?[0-9]+\.[0-9]+\.[0-9]+ ]]; then
	PACKAGE_VERSION=$(sed -E 's/^v//; s/-([0-9]+)-g/+\1.g/; s/(\+.*)-dirty$/\1.dirty/; s/-dirty$/+dirty/' <<<"$VERSION")
else
	PACKAGE_VERSION=0.0.0+$(git rev-list --count HEAD).g${VERSION//-/.}
fi
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
export PACKAGE_VERSION SOURCE_DATE_EPOCH GOOS=linux GOARCH

rm -rf "$dist"
mkdir "$dist"
cp -r LICENSE packaging "$stage"
for shell in bash zsh fish; do
	env -u GOOS -u GOARCH go run -trimpath ./cmd/skegctl completion $shell >"$stage/completion.$shell"
done
for GOARCH in $ARCHES; do
	go build -trimpath -ldflags "$LDFLAGS" -o "$stage/" ./cmd/...
	chmod -R u=rwX,go=rX "$stage"/*
	tar --create --directory "$stage" --mtime "@$SOURCE_DATE_EPOCH" --owner 0 --group 0 --numeric-owner \
		skegd skegctl LICENSE packaging/{skegd.service,skegd.default,modules.conf,sysctl.conf} |
		gzip --no-name >"$dist/skeg_${PACKAGE_VERSION}_linux_$GOARCH.tar.gz"
	for format in deb rpm; do
		(cd "$stage" && nfpm package --config packaging/nfpm.yaml --packager $format --target "$dist")
	done
done
cd "$dist"
sha256sum skeg* >SHA256SUMS
