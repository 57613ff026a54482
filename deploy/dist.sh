#!/bin/sh
# Builds a tarball and, where there is dpkg-deb, a .deb, for this machine's architecture.
# Usage: [VERSION=1.2.3] deploy/dist.sh DIRECTORY
set -eu
umask 022
mkdir -p "$1"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
go=${GO:-go}

if [ -z "${VERSION:-}" ]; then
	VERSION=$(git describe --tags --match 'v*' 2>/dev/null ||
		git log -1 --date=format:%Y%m%d.%H%M%S --format='0.0.0+%cd.g%h' 2>/dev/null || echo 0.0.0)
fi
VERSION=${VERSION#v}

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
name=fenceproxy-$VERSION-$($go env GOOS)-$($go env GOARCH)
tree=$stage/$name
mkdir -p "$tree/deploy"
$go build -trimpath -ldflags "-s -X github.com/fenceproxy/fenceproxy/internal/cli.release=v$VERSION" -o "$tree/fenceproxy" ./cmd/fenceproxy
cp -R README.md config.toml docs "$tree"
cp deploy/alerts.yml deploy/dashboard.json deploy/fenceproxy.service deploy/sidecar.yaml "$tree/deploy"
tar -C "$stage" -czf "$out/$name.tar.gz" "$name"
echo "$out/$name.tar.gz"

if ! command -v dpkg-deb >/dev/null; then
	echo "no .deb: dpkg-deb is not installed" >&2
	exit 0
fi
root=$stage/deb
install -D "$tree/fenceproxy" "$root/usr/bin/fenceproxy"
install -D -m 644 config.toml "$root/etc/fenceproxy/config.toml"
install -D -m 644 deploy/fenceproxy.service "$root/lib/systemd/system/fenceproxy.service"
mkdir -p "$root/usr/share/doc/fenceproxy"
cp -R "$tree/README.md" "$tree/config.toml" "$tree/docs" "$tree/deploy" "$root/usr/share/doc/fenceproxy"
for each in bash:bash-completion/completions/fenceproxy zsh:zsh/vendor-completions/_fenceproxy fish:fish/vendor_completions.d/fenceproxy.fish; do
	"$tree/fenceproxy" completion "${each%:*}" >"$stage/completion"
	install -D -m 644 "$stage/completion" "$root/usr/share/${each#*:}"
done
install -D -t "$root/DEBIAN" deploy/debian/postinst deploy/debian/prerm
echo /etc/fenceproxy/config.toml >"$root/DEBIAN/conffiles"
architecture=$(dpkg --print-architecture)
cat >"$root/DEBIAN/control" <<CONTROL
Package: fenceproxy
Version: $VERSION
Architecture: $architecture
Maintainer: The fenceproxy project
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: libc6 (>= $(getconf GNU_LIBC_VERSION | cut -d' ' -f2)), passwd, procps
Section: database
Priority: optional
Description: database proxy that fences upserts between tenants
 An upsert that collides with another tenant's row gets the server's own
 unique violation, and writes nothing. For PostgreSQL, MySQL, MariaDB and libSQL.
CONTROL
dpkg-deb --root-owner-group -Zgzip --build "$root" "$out/fenceproxy_${VERSION}_$architecture.deb" >/dev/null
echo "$out/fenceproxy_${VERSION}_$architecture.deb"
