#!/usr/bin/env bash
# Makes a guest's disk, kernel and initrd in the current directory. The first boot imports /var/tmp/images.
# Usage: disk.sh DEBIAN-TREE SKEGD VERSION=BIN-DIRECTORY...
set -euo pipefail
here=$(dirname "$0") debian=$1 skegd=$2
shift 2

cp -al "$debian" root
rm -f root/etc/{hostname,hosts,resolv.conf,machine-id} root/var/cache/apt/archives/*.deb
touch root/etc/{resolv.conf,machine-id}
cp -r --remove-destination "$here/guest/." root
chmod +x root/usr/local/sbin/machine-setup
chroot root systemctl --quiet enable machine-setup.service
chroot root systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_reap.service getty.target
mkdir -p root/var/log/journal root/var/tmp/images root/opt/cni
ln -s /usr/lib/cni root/opt/cni/bin

# add LAYER PROGRAM... copies programs of the guest, with their libraries.
add() {
	local layer=$1 file
	shift
	for file in "$@" $(chroot root ldd "$@" | grep -o '\s/\S*' | sort -u); do
		install -D "root$(chroot root realpath "$file")" "$layer$file"
	done
}

# image NAME COMMAND LAYER... writes an archive as `docker save` does. COMMAND is a JSON list.
image() {
	local name=$1 command=$2 layer ids=() files=()
	shift 2
	mkdir image
	for layer; do
		tar --create --sort=name --mtime=@0 --file "image/$layer.tar" --directory "$layer" .
		ids+=("\"sha256:$(sha256sum <"image/$layer.tar" | cut -d' ' -f1)\"")
		files+=("\"$layer.tar\"")
	done
	local IFS=,
	echo "{\"architecture\": \"amd64\", \"os\": \"linux\", \"rootfs\": {\"type\": \"layers\", \"diff_ids\": [${ids[*]}]},
		\"config\": {\"Entrypoint\": $command, \"Env\": [\"PATH=/usr/local/bin:/usr/sbin:/bin\"]}}" >image/config.json
	echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [${files[*]}]}]" >image/manifest.json
	(cd image && tar --create --file "../root/var/tmp/images/${name##*/}.tar" --force-local -- *)
	rm -r image
}

# program NAME FILE TAG LAYER... makes the image of one program.
program() {
	install -D "$2" "program/usr/local/bin/$1"
	image "registry.k8s.io/$1:$3" null "${@:4}" program
	rm -r program
}

install -D root/bin/busybox busybox/bin/busybox
for applet in $(busybox/bin/busybox --list | grep -vx busybox); do ln -s busybox "busybox/bin/$applet"; done
install -d -m 1777 busybox/tmp
image registry.k8s.io/busybox:1 null busybox

mkdir pause
printf '#!/bin/sh\n[ "$1" = -v ] || exec sleep inf\n' >pause/pause
chmod +x pause/pause
for tag in 3.10 3.10.1; do image "registry.k8s.io/pause:$tag" '["/pause"]' busybox pause; done

add libc /usr/lib/x86_64-linux-gnu/lib{resolv.so.2,pthread.so.0,dl.so.2}
add iptables /usr/sbin/{conntrack,xtables-nft-multi} $(chroot root find /usr/lib/x86_64-linux-gnu/xtables -name '*.so')
for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "iptables/usr/sbin/$name"; done

program etcd "$skegd" 3.6.8-0 busybox
for release; do
	version=${release%%=*} bin=${release#*=}
	install -D -t "root/opt/kubernetes/$version/bin" "$bin"/{kube-apiserver,kube-controller-manager,kube-scheduler,kubelet,kubeadm,kubectl}
	for name in kube-apiserver kube-controller-manager kube-scheduler; do program "$name" "$bin/$name" "v$version" busybox libc; done
	program kube-proxy "$bin/kube-proxy" "v$version" busybox libc iptables
done
ln -s "/opt/kubernetes/$version/bin/kubectl" root/usr/local/bin/kubectl

cp root/boot/vmlinuz-* kernel
cp root/boot/initrd.img-* initrd
mke2fs -q -t ext4 -E lazy_itable_init=0 -d root disk 24G
rm -r root busybox pause libc iptables
