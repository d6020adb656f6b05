# dist.sh runs nfpm on this, in a directory that holds the binaries, the completion scripts and a copy of packaging/.
name: skeg
version: ${PACKAGE_VERSION}
arch: ${GOARCH}
section: admin
maintainer: The skeg project <skeg@example.com>
license: Apache-2.0
description: |-
  Runs and upgrades Kubernetes
  The daemon skegd converges etcd, the control plane, kubelets and add-ons on one
  declared configuration. skegctl watches and changes it.
recommends: [ca-certificates]
suggests: [containerd, conntrack, iptables]
umask: 0o022
rpm: {buildhost: localhost}
contents:
  - {src: skegd, dst: /usr/bin/skegd}
  - {src: skegctl, dst: /usr/bin/skegctl}
  - {src: completion.bash, dst: /usr/share/bash-completion/completions/skegctl}
  - {src: completion.fish, dst: /usr/share/fish/vendor_completions.d/skegctl.fish}
  - {src: completion.zsh, dst: /usr/share/zsh/vendor-completions/_skegctl, packager: deb}
  - {src: completion.zsh, dst: /usr/share/zsh/site-functions/_skegctl, packager: rpm}
  - {src: LICENSE, dst: /usr/share/doc/skeg/copyright}
  - {src: packaging/skegd.service, dst: /usr/lib/systemd/system/skegd.service}
  - {src: packaging/modules.conf, dst: /usr/lib/modules-load.d/skeg.conf}
  - {src: packaging/sysctl.conf, dst: /usr/lib/sysctl.d/60-skeg.conf}
  - {src: packaging/skegd.default, dst: /etc/default/skegd, type: config|noreplace}
  # With this there, `skegd init` and `join` fetch into the service's cache.
  - {dst: /var/cache/skeg, type: dir}
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
  postremove: packaging/postremove.sh
