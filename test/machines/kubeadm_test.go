//go:build machines

package machines

import (
	"fmt"
	"testing"
	"time"
)

const (
	kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v` + oldVersion + `
networking: {podSubnet: 10.244.0.0/16}
dns: {disabled: true}
controllerManager: {extraArgs: [{name: leader-elect, value: "false"}, {name: node-monitor-grace-period, value: 5m}]}
scheduler: {extraArgs: [{name: leader-elect, value: "false"}]}
etcd: {local: {imageTag: 3.6.8-0}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
timeouts: {controlPlaneComponentHealthCheck: 15m, kubernetesAPICall: 5m}
`
	kubeletUnit = `[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --kubeconfig /etc/kubernetes/kubelet.conf --config /var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=2s
`
)

// TestAgainstKubeadm times both tools on a fresh guest each, up to the same finish line. Neither drains the node or
// moves etcd. It reports ratios, and holds neither to a time.
func TestAgainstKubeadm(t *testing.T) {
	var kubeadm, skeg struct{ init, upgrade time.Duration }

	t.Run("kubeadm", func(t *testing.T) {
		m := boot(t, "cp1")[0]
		m.write(t, "/etc/systemd/system/kubelet.service", kubeletUnit)
		m.write(t, "/root/kubeadm.yaml", kubeadmConfig)
		m.run(t, "modprobe br_netfilter; sysctl net.ipv4.ip_forward=1; systemctl daemon-reload")
		use := func(version string) {
			m.run(t, "ln -sf $SKEG_BINARIES/"+version+"/bin/{kubeadm,kubelet} /usr/local/bin")
		}

		use(oldVersion)
		kubeadm.init = timed(t, "init", func() {
			m.run(t, "kubeadm init --config kubeadm.yaml --ignore-preflight-errors NumCPU; install -D /etc/kubernetes/admin.conf .kube/config")
			awaitVersion(t, m, oldVersion, 1)
		})
		use(newVersion)
		kubeadm.upgrade = timed(t, "upgrade", func() {
			m.run(t, "kubeadm upgrade apply v"+newVersion+" --yes --etcd-upgrade=false "+
				"--ignore-preflight-errors CoreDNSUnsupportedPlugins,CoreDNSMigration; systemctl restart kubelet")
			awaitVersion(t, m, newVersion, 1)
		})
	})

	t.Run("skeg", func(t *testing.T) {
		m := boot(t, "cp1")[0]
		installPackage(t, m)
		skeg.init = timed(t, "init", func() {
			found(t, m, "rollout: {stepTimeout: 15m, drain: {enabled: false}}\n")
			awaitVersion(t, m, oldVersion, 1)
		})
		skeg.upgrade = timed(t, "upgrade", func() {
			m.run(t, skegctl+"upgrade --to "+newVersion)
			awaitVersion(t, m, newVersion, 1)
		})
	})

	if kubeadm.upgrade > 0 && skeg.upgrade > 0 {
		fmt.Printf("skeg's time over kubeadm's: init %.2f, upgrade %.2f\n",
			skeg.init.Seconds()/kubeadm.init.Seconds(), skeg.upgrade.Seconds()/kubeadm.upgrade.Seconds())
	}
}

func timed(t *testing.T, what string, do func()) time.Duration {
	began := time.Now()
	do()
	took := time.Since(began)
	t.Logf("%s took %s", what, took.Round(time.Second))
	return took
}
