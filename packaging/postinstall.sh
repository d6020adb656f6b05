#!/bin/sh
set -e
[ -d /run/systemd/system ] || exit 0

# These may fail in a container, which is no reason to leave the package half installed.
/lib/systemd/systemd-modules-load /usr/lib/modules-load.d/skeg.conf || true
/lib/systemd/systemd-sysctl 60-skeg.conf || true

systemctl daemon-reload
systemctl try-restart skegd.service || echo "skegd did not start again: see journalctl --unit skegd" >&2
