#!/bin/sh
set -e
# An upgrade runs this too. dpkg says "remove" for a removal, and rpm counts the copies that will be left.
[ "$1" = remove ] || [ "$1" = 0 ] || exit 0

if [ -d /run/systemd/system ]; then
	systemctl disable --now skegd.service
fi
if [ -e /var/lib/skeg/seed.json ]; then
	echo "/var/lib/skeg is kept, and what skegd started keeps running. To clean this node, install skeg again and run: skegd reset" >&2
fi
