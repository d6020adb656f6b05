//go:build machines

package machines

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	exitFailed  = 1
	exitRefused = 2

	// fingerprint shows all that a refused adoption must leave as it is.
	fingerprint = `find /etc/kubernetes /etc/systemd/system /usr/lib/systemd/system/kubelet.* /var/lib/kubelet/{config.yaml,kubeadm-flags.env} /root/staged \
	-type f -exec sha256sum {} + -o -print | sort
find /var/lib/skeg 2>/dev/null || true
` + components
	// staged runs a command that sees an edited copy in the place of /etc/kubernetes. The kubelet does not, so no component restarts.
	staged = `unshare --mount sh -ec 'mount --bind /root/staged /etc/kubernetes; exec "$@"' sh `
)

var (
	// handoverOrder is the order in which a control-plane node changes hands. A worker has only the last.
	handoverOrder = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd", "kubelet"}
	// preparations are the first node's stages before any component changes hands. Later nodes take no snapshot.
	preparations = []string{"taking a snapshot", "writing the node's state", "starting skegd"}
	// etcdPath leads from kubeadm's release of etcd to the one that is linked into skegd.
	etcdPath = []string{"3.5.37", "3.6.17"}
)

func TestAdoptAndGiveBack(t *testing.T) {
	c := newInherited(t, 1, "cp1", "w1")
	hurry(t, 3*time.Minute)
	defer c.diagnose(t)
	cp, worker := c.first, c.workers[0]
	const setting = "--terminated-pod-gc-threshold=100"
	// A check on which nothing builds is a plain subtest, so the test goes on if it fails.
	undisturbed := func(when string) {
		t.Run("no workload has restarted "+when, c.untouched)
		t.Run("old credentials work "+when, c.oldCredentialsWork)
		t.Run("logs and exec work "+when, c.kubeletsAnswer)
	}

	step(t, "kubeadm makes a cluster", func(t *testing.T) {
		c.create(t)
		c.connect(t)
	})
	t.Run("--check describes each node and changes nothing", func(t *testing.T) {
		for _, m := range c.machines {
			result := m.changesNothing(t, "skegd adopt --check")
			assert.NoError(t, result.err)
			assert.Contains(t, result.stdout, "kind: Node")
			assert.Equal(t, m == cp, strings.Contains(result.stdout, "kind: Cluster"))
		}
	})
	c.refusals(t)

	var said outcome
	step(t, "the control-plane node is adopted", func(t *testing.T) { said = cp.must(t, 3**patience, "skegd adopt") })
	t.Run("it named its stages", func(t *testing.T) { assertStages(t, said, preparations, takeovers(handoverOrder...)) })
	t.Run("the half-adopted cluster is healthy", c.healthy)
	undisturbed("under skeg's control plane")

	step(t, "the worker is adopted", func(t *testing.T) { said = worker.must(t, 2**patience, "skegd adopt "+c.token(t, worker)) })
	t.Run("the worker named its stages", func(t *testing.T) { assertStages(t, said, preparations[1:], takeovers("kubelet")) })
	step(t, "skeg ends the adoption by itself", c.awaitEnd)
	undisturbed("after the adoption")
	t.Run("an upgrade of the kubelet's package starts nothing", func(t *testing.T) {
		for _, m := range c.machines {
			before := m.run(t, "pidof kubelet")
			m.write(t, "/usr/lib/systemd/system/kubelet.service", packagedUnit)
			m.write(t, "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf", packagedDropIn)
			m.attempt(t, *patience, "set +e; systemctl daemon-reload; systemctl unmask kubelet; systemctl enable kubelet; systemctl restart kubelet")
			assert.Equal(t, "inactive", m.run(t, "systemctl show kubelet --value --property ActiveState"))
			assert.Equal(t, before, m.run(t, "pidof kubelet"))
		}
	})
	c.writeSecret(t, "encrypted")
	changed := t.Run("skeg changes a setting", func(t *testing.T) {
		cp.must(t, 2**patience, "skegctl patch -p '{controllerManager: {extraArgs: {terminated-pod-gc-threshold: 100}}}'")
		assert.Contains(t, cp.flags(t, "kube-controller-manager"), setting)
	})

	step(t, "skeg moves etcd to its own release", func(t *testing.T) {
		for _, version := range etcdPath {
			cp.must(t, 2**patience, "skegctl patch -p '{etcd: {version: "+version+"}}'")
		}
	})

	for _, m := range []*machine{worker, cp} {
		step(t, m.name+" is given back", func(t *testing.T) { said = m.must(t, 3**patience, "skegd adopt --undo") })
		t.Run(m.name+" is kubeadm's", func(t *testing.T) { c.assertGivenBack(t, m, said) })
	}
	t.Run("etcd's image was pulled before etcd stopped", func(t *testing.T) {
		assertStages(t, said, []string{"pulling " + publicRegistry + "/etcd:", "giving back etcd"})
	})
	undisturbed("under kubeadm again")
	t.Run("kubeadm's server reads all Secrets", func(t *testing.T) { c.readSecrets(t, "before", "encrypted") })

	step(t, "kubeadm upgrades the cluster", func(t *testing.T) {
		each(t, c.machines, func(t *testing.T, m *machine) { m.installRelease(t, kubeadmNextVersion, "kubeadm") })
		c.runsAJob(t, "given-back")
		cp.must(t, 4**patience, "kubeadm upgrade apply v"+kubeadmNextVersion+" --yes"+smallGuest)
		worker.must(t, *patience, "kubeadm upgrade node"+smallGuest)
		each(t, c.machines, func(t *testing.T, m *machine) {
			m.installRelease(t, kubeadmNextVersion, "kubelet")
			m.must(t, *patience, "systemctl restart kubelet")
		})
		c.awaitVersion(t, kubeadmNextVersion, 1, len(c.machines))
		c.awaitPods(t)
	})
	t.Run("the upgraded cluster has kept its Secrets and the setting", func(t *testing.T) {
		c.readSecrets(t, "before", "encrypted")
		if changed {
			assert.Contains(t, cp.flags(t, "kube-controller-manager"), setting)
		}
	})
	t.Run("logs and exec work after the upgrade", c.kubeletsAnswer)
}

// refusals tries to adopt the first node of clusters that skeg cannot take.
func (c *inherited) refusals(t *testing.T) {
	refused := func(t *testing.T, prefix, cause string) {
		// --check goes first, so that a missed obstacle spoils no later step.
		for _, command := range []string{"skegd adopt --check", "skegd adopt"} {
			result := c.first.changesNothing(t, prefix+command)
			require.Equal(t, exitRefused, result.status, command)
			assert.Regexp(t, cause, result.stderr, command)
		}
	}
	for _, bad := range []struct{ name, edit, cause string }{
		{"a missing CA key", "rm pki/ca.key", `ca\.key`},
		{
			"external etcd",
			"rm manifests/etcd.yaml; sed -i 's|--etcd-servers=.*|--etcd-servers=https://etcd.example.com:2379|' manifests/kube-apiserver.yaml",
			`(?i)external|etcd\.example\.com`,
		},
		{"an unsupported version", "sed -i s/:v" + kubeadmVersion + "/:v1.28.15/ manifests/kube-*.yaml", `1\.28`},
	} {
		t.Run(bad.name+" is refused", func(t *testing.T) {
			c.first.run(t, "rm -rf staged; cp -a /etc/kubernetes staged; cd staged; "+bad.edit)
			refused(t, staged, bad.cause)
		})
	}

	worker := c.workers[0]
	t.Run("an unhealthy cluster is refused", func(t *testing.T) {
		worker.run(t, "systemctl stop kubelet")
		// The controller manager would find the same, most of a minute later.
		c.kubectl(t, "patch", "node/"+worker.name, "--subresource", "status", "--patch", `{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`)
		refused(t, "", worker.name)
	})
	step(t, "the cluster recovers", func(t *testing.T) {
		worker.run(t, "systemctl start kubelet")
		c.awaitVersion(t, kubeadmVersion, len(c.controlPlane), len(c.machines))
		c.awaitPods(t)
	})
}

// changesNothing runs a command that has to leave the machine as it is.
func (m *machine) changesNothing(t *testing.T, command string) outcome {
	t.Helper()
	before := m.run(t, "mkdir -p staged\n"+fingerprint)
	result := m.attempt(t, *patience/2, command)
	assert.Equal(t, before, m.run(t, fingerprint), "after %s", command)
	return result
}

// token returns one with which the machine can be adopted.
func (c *inherited) token(t *testing.T, m *machine) string {
	role := "worker"
	if slices.Contains(c.controlPlane, m) {
		role = "controlplane"
	}
	return c.first.run(t, "skegctl token create --role "+role)
}

func (c *inherited) healthy(t *testing.T) {
	c.first.must(t, *patience, "skegctl health --wait "+(*patience/2).String())
}

// awaitEnd waits for the rollout that follows the last node's adoption, after which the API servers verify the kubelets.
func (c *inherited) awaitEnd(t *testing.T) {
	limit := *patience * time.Duration(len(c.controlPlane))
	for _, m := range c.controlPlane {
		m.until(t, limit, runsWith("kube-apiserver", "--kubelet-certificate-authority="))
	}
	c.first.must(t, limit, "skegctl rollout status --wait")
	c.healthy(t)
}

// assertGivenBack checks that systemd runs the only kubelet, and will after a reboot, and that nothing of skeg is left running.
func (c *inherited) assertGivenBack(t *testing.T, m *machine, undo outcome) {
	order := handoverOrder
	if slices.Contains(c.workers, m) {
		order = []string{"kubelet"}
	}
	var stages []string
	for _, name := range slices.Backward(order) {
		stages = append(stages, "giving back "+name, name+" is kubeadm's")
	}
	assertStages(t, undo, stages)
	assert.Equal(t, m.run(t, "systemctl show kubelet --value --property MainPID"), m.run(t, "pidof kubelet"))
	assert.Equal(t, "enabled", m.run(t, "systemctl show kubelet --value --property UnitFileState"))
	assert.Equal(t, "disabled", m.run(t, "systemctl show skegd --value --property UnitFileState"))
	assert.Empty(t, m.run(t, "ps -eo comm,pid | awk '/^skeg/'"))
	soon(t, func(ctx context.Context) error { return c.nodeWorks(ctx, m) })
}

func takeovers(names ...string) (stages []string) {
	for _, name := range names {
		stages = append(stages, "taking over "+name, name+" is skeg's")
	}
	return stages
}

// assertStages checks that a command named these stages, in this order.
func assertStages(t *testing.T, result outcome, stages ...[]string) {
	t.Helper()
	var patterns []string
	for _, stage := range slices.Concat(stages...) {
		patterns = append(patterns, regexp.QuoteMeta(stage))
	}
	assert.Regexp(t, "(?s)"+strings.Join(patterns, ".*"), result.stderr)
}
