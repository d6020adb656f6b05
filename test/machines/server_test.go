//go:build machines

package machines

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// bridgeNetwork makes a lone node Ready without a network add-on.
const bridgeNetwork = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
	"hairpinMode": true, "ipMasq": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}`

func TestOneServerInAnAirGap(t *testing.T) {
	l := newLab(t, "cp1")
	defer l.diagnose(t)
	m, dir := l.machines[0], t.TempDir()
	var a api
	awaitReady := func(t *testing.T) {
		t.Helper()
		awaitHealth(t, m)
		a.awaitVersion(t, newVersion, 1, 1)
	}
	system := func(t *testing.T, args ...string) string {
		t.Helper()
		return a.kubectl(t, append([]string{"--namespace", "kube-system"}, args...)...)
	}

	step(t, "the guide makes a cluster from a mirror that was filled for kubeadm", func(t *testing.T) {
		l.install(t)
		guide := l.open(t, "guides/air-gap.md")
		guide.runThrough(t, "dl.k8s.io")
		l.internet.cutOff.Store(true)
		m.write(t, "/etc/cni/net.d/10-pods.conflist", bridgeNetwork)
		guide.runThrough(t, "skegd init")
		assert.Empty(t, guide.blocks, "the guide has more commands")
		a = newAPI(t, dir, m.run(t, "skegctl kubeconfig"))
		awaitReady(t)
		system(t, "wait", "deployment/coredns", "--for", "condition=Available")
		assert.Equal(t, "10.96.0.1", m.await(t, "dig +short @10.96.0.10 kubernetes.default.svc.cluster.local"))
		assert.Contains(t, system(t, "get", "configmap/kubeadm-config", "--output", "yaml"), "podSubnet: 10.244.0.0/16")
	})
	step(t, "an API server restarts to listen on all addresses, and skeg leaves its clients running", func(t *testing.T) {
		before := map[string]string{}
		for _, client := range []string{"kube-controller-manager", "kube-scheduler"} {
			before[client] = m.run(t, "pidof "+client)
		}
		m.run(t, "skegctl patch -p '{apiServer: {extraArgs: {bind-address: 0.0.0.0}}}'")
		assert.Equal(t, "ok", m.run(t, "curl --insecure https://[2001:db8::11]:6443/readyz"))
		awaitReady(t)
		for client, pid := range before {
			// A client exits by itself if the server is away for longer than its Lease's renew deadline, as on a slow guest.
			if m.run(t, "pidof "+client) != pid {
				m.run(t, "grep --recursive --ignore-case --quiet 'leaderelection lost' /var/log/pods/kube-system_"+client+"-*")
			}
		}
	})
	step(t, "the scheduler and the controller manager can be bound to loopback", func(t *testing.T) {
		m.run(t, "skegctl patch -p '{scheduler: {extraArgs: {bind-address: 127.0.0.1}}, controllerManager: {extraArgs: {bind-address: 127.0.0.1}}}'")
		assert.Equal(t, "127.0.0.1:10257\n127.0.0.1:10259", m.run(t, "ss -Htln '( sport 10257 or sport 10259 )' | awk '{print $4}' | sort"))
		awaitReady(t)
	})
	step(t, "a new mode for kube-proxy rolls its pods", func(t *testing.T) {
		m.run(t, "skegctl patch -p '{proxy: {config: {mode: nftables}}}'")
		m.await(t, "test $(curl 127.0.0.1:10249/proxyMode) = nftables")
		awaitReady(t)
	})
	step(t, "a component's proxy is bypassed for the kubelet", func(t *testing.T) {
		m.run(t, `skegctl patch -p '{apiServer: {env: {HTTPS_PROXY: "http://127.0.0.1:9"}}}'`)
		assert.NotEmpty(t, system(t, "logs", "daemonset/kube-proxy"))
	})
	step(t, "bad settings roll back", func(t *testing.T) {
		before := m.run(t, "skegctl config show")
		for _, bad := range []struct{ patch, cause string }{
			{"{kubelet: {config: {imageGCHighThresholdPercent: 150}}}", "imageGCHighThresholdPercent"},
			{"{apiServer: {extraArgs: {no-such-flag: 1}}}", "unknown flag: --no-such-flag"},
		} {
			assert.Contains(t, m.run(t, "status=0; skegctl patch --skip-preflight -p '"+bad.patch+"' 2>&1 || status=$?; test $status = 1"), bad.cause)
			awaitReady(t)
			assert.Equal(t, before, m.run(t, "skegctl config show"))
		}
	})
	step(t, "the kubelet restarts a component that hangs", func(t *testing.T) {
		pid := m.run(t, "pidof kube-scheduler")
		m.run(t, "kill -STOP "+pid)
		m.await(t, "test ! -e /proc/"+pid)
		awaitReady(t)
	})
}
