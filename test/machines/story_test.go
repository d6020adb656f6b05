//go:build machines

package machines

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var workerCount = flag.Int("workers", 1, "how many workers the story has")

// components lists the processes that skegd starts, itself or through the kubelet.
const components = `ps -eo comm,pid | awk '/^(kubelet|kube-|etcd|skeg-balancer)/' | sort`

// story is one cluster's life.
type story struct {
	all     []*machine
	cp      *machine
	workers []*machine
}

func TestFromPackageToReset(t *testing.T) {
	names := []string{"cp1"}
	for i := range *workerCount {
		names = append(names, fmt.Sprint("w", i+1))
	}
	all := boot(t, names...)
	s := story{all, all[0], all[1:]}

	step := func(name string, do func(*testing.T)) {
		if !t.Run(name, do) {
			t.FailNow()
		}
	}
	step("the package installs, and its service waits for a cluster", s.install)
	step("init starts the control plane under a kubelet", s.init)
	step("workers join", s.join)
	step("pods are reached through a Service, and by logs and exec", s.deploy)
	step("restarting skegd or installing it again restarts no component", s.restart)
	step("an upgrade moves everything, within the disruption budget", s.upgrade)
	step("bad settings roll back", s.rollBack)
	step("a node comes back from a reboot unaided", s.reboot)
	step("a removed node stays out, and reset leaves it clean", s.remove)
}

func (s story) install(t *testing.T) {
	for _, m := range s.all {
		installPackage(t, m)
		assert.Equal(t, "no", m.run(t, "systemctl start skegd; systemctl show skegd --value --property ConditionResult"))
		assert.Equal(t, "1\n1", m.run(t, "sysctl --values net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables"))
	}
}

func (s story) init(t *testing.T) {
	// The pods of a lone worker have nowhere else to go. Emulation is the same under any executor, and would double the restarts.
	found(t, s.cp, fmt.Sprintf("kubelet: {controlPlaneTaint: %t}\nrollout: {emulate: false, stepTimeout: 10m, drain: {timeout: 10m}}\n", len(s.workers) > 1))
	awaitVersion(t, s.cp, oldVersion, 1)
}

func (s story) join(t *testing.T) {
	for _, m := range s.workers {
		token := s.cp.run(t, skegctl+"token create --role worker")
		m.write(t, "/root/node.yaml", nodeDocument(m)+"role: worker\n")
		m.run(t, "skegd join '"+token+"' -f node.yaml; systemctl enable --now skegd")
	}
	s.awaitWhole(t, oldVersion)
	for _, m := range s.workers {
		assert.Empty(t, m.run(t, `find /var/lib/skeg -name ca.key -o -name sa.key -o -path '*etcd*.key'`))
	}
}

func (s story) deploy(t *testing.T) {
	s.cp.copy(t, "testdata/web.yaml", "/root/web.yaml")
	s.cp.run(t, "kubectl apply -f web.yaml")
	s.awaitService(t)
	for _, pod := range s.pods(t) {
		// A kubelet serves these once its certificate has been approved.
		assert.Equal(t, "serving", s.cp.await(t, "kubectl logs "+pod))
		assert.Equal(t, pod, s.cp.run(t, "kubectl exec "+pod+" -- hostname"))
	}
}

func (s story) restart(t *testing.T) {
	const daemon = "systemctl is-active --quiet skegd; systemctl show skegd --value --property MainPID"
	for _, m := range []*machine{s.cp, s.workers[0]} {
		before := m.run(t, components)
		require.Contains(t, before, "kubelet")
		for _, command := range []string{"systemctl restart skegd", "dpkg --install skeg.deb"} {
			pid := m.run(t, daemon)
			m.run(t, command)
			assert.NotEqual(t, pid, m.run(t, daemon), "skegd on %s after %s", m.name, command)
			awaitHealth(t, s.cp)
			assert.Equal(t, before, m.run(t, components), "%s after %s", m.name, command)
		}
	}
}

func (s story) upgrade(t *testing.T) {
	withinBudget(t, s.cp, func() {
		s.cp.run(t, skegctl+"upgrade --to "+newVersion)
		s.awaitWhole(t, newVersion)
		s.awaitService(t)
	})
}

func (s story) rollBack(t *testing.T) {
	before := s.cp.run(t, skegctl+"config show")
	for _, bad := range []struct{ patch, cause string }{
		{"{kubelet: {config: {imageGCHighThresholdPercent: 150}}}", "imageGCHighThresholdPercent"},
		{"{apiServer: {extraArgs: {no-such-flag: 1}}}", "unknown flag: --no-such-flag"},
	} {
		said := s.cp.run(t, "status=0; "+skegctl+"patch --skip-preflight -p '"+bad.patch+"' 2>&1 || status=$?; test $status = 1")
		assert.Contains(t, said, bad.cause)
		s.awaitWhole(t, newVersion)
		assert.Equal(t, before, s.cp.run(t, skegctl+"config show"))
	}
	s.awaitService(t)
}

func (s story) reboot(t *testing.T) {
	for _, m := range []*machine{s.workers[0], s.cp} {
		m.reboot(t)
		// Until the kubelet has reported the new boot, Ready is old news.
		bootID := m.run(t, "cat /proc/sys/kernel/random/boot_id")
		s.cp.await(t, "kubectl wait node/"+m.name+" --timeout 1m --for jsonpath={.status.nodeInfo.bootID}="+bootID)
		s.awaitWhole(t, newVersion)
		s.awaitService(t)
	}
}

func (s story) remove(t *testing.T) {
	m := s.workers[0]
	s.all = append([]*machine{s.cp}, s.workers[1:]...)
	s.cp.run(t, skegctl+"node remove "+m.name)
	m.await(t, "test $(systemctl show skegd --value --property ExecMainStatus) = 3; systemctl is-failed skegd")
	s.awaitWhole(t, newVersion)
	s.awaitService(t)

	m.run(t, "skegd reset --yes")
	assert.Empty(t, m.run(t, components))
	assert.Empty(t, m.run(t, "ctr --namespace k8s.io containers list --quiet"))
	assert.Empty(t, m.run(t, `awk '$2 ~ "^/var/lib/(kubelet|skeg)"' /proc/mounts`))
	assert.Empty(t, m.run(t, "find /var/lib -path '/var/lib/skeg/*' -o -path '/var/lib/kubelet/*'"))

	s.cp.run(t, "dpkg --purge skeg; test -s /var/lib/skeg/seed.json; kubectl get --raw /readyz")
}

func (s story) awaitWhole(t *testing.T, version string) {
	t.Helper()
	awaitHealth(t, s.cp)
	awaitVersion(t, s.cp, version, len(s.all))
}

// awaitService waits until each machine has reached every replica through the Service.
func (s story) awaitService(t *testing.T) {
	t.Helper()
	s.cp.await(t, fmt.Sprintf("kubectl wait deployment/web --timeout 1m --for jsonpath={.status.availableReplicas}=%d", replicas))
	for _, m := range s.all {
		m.await(t, fmt.Sprintf("test $(curl --fail --max-time 10 --header Connection:close '%s/?[1-30]' | sort -u | wc -l) = %d", webAddress, replicas))
	}
}

func (s story) pods(t *testing.T) []string {
	pods := strings.Fields(s.cp.run(t, "kubectl get pods --selector app=web --output jsonpath={..metadata.name}"))
	require.Len(t, pods, replicas)
	return pods
}
