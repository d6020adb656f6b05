//go:build long

package e2e

import (
	"encoding/base64"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/resources"
)

// savedState is a snapshot, and the Secrets that it holds. Each Secret has the value "value".
type savedState struct {
	path    string
	secrets []string
}

// backUp adds a Secret, which the present key encrypts, and takes a snapshot. A paused rollout may still be restarting a component.
func (c cluster) backUp(name string, before savedState) savedState {
	c.eventually(func() bool {
		run := c.tryKubectl("create", "secret", "generic", name, "--from-literal=key=value")
		return run.code == 0 || strings.Contains(run.output(), "already exists")
	}, "the Secret %s being created", name)
	next := savedState{filepath.Join(filepath.Dir(c.dir), name+".tar"), append([]string{name}, before.secrets...)}
	c.eventually(func() bool { return c.try("etcd", "snapshot", next.path).code == 0 }, "the snapshot %s", name)
	return next
}

func (c cluster) holds(b savedState) {
	values := c.kubectl(append([]string{"get", "secrets", "-o", "go-template={{range .items}}{{.data.key}} {{else}}{{.data.key}}{{end}}"}, b.secrets...)...)
	assert.Equal(c.t, len(b.secrets), strings.Count(values, "dmFsdWU="), "%v are %s", b.secrets, values)
	assert.Contains(c.t, c.ctl("config", "show", "--revision", "1"), "# a comment")
}

func (c cluster) pauseIn(phase pki.Phase) {
	c.eventually(func() bool { return c.keysInForce("n1").Rotation.Phase == phase }, "the phase %s", phase)
	c.eventually(func() bool { return c.try("rollout", "pause").code == 0 }, "the pause")
	require.Equal(c.t, phase, c.keysInForce("n1").Rotation.Phase)
}

func (c cluster) renewKubeconfig() { c.write("cluster/kubeconfig", c.ctl("kubeconfig")) }

// usesOnly checks that a rotation has ended with the wanted keys. It leaves out etcd's CA, which every restore replaces.
func (c cluster) usesOnly(wanted pki.Roots) {
	keys := c.keysInForce("n1")
	require.Len(c.t, keys.Sets, 1)
	assert.False(c.t, keys.Rotation.Active())
	assert.Equal(c.t, wanted, keys.Signing().WithAuthorityOf(wanted, pki.EtcdCA))
	require.EventuallyWithT(c.t, func(t *assert.CollectT) {
		trusted := c.tryKubectl("get", "configmap", "-n", "kube-system", "extension-apiserver-authentication", "-o", "jsonpath={.data.client-ca-file}{.data.requestheader-client-ca-file}")
		assert.Equal(t, wanted.Kubernetes.Cert+wanted.FrontProxy.Cert, trusted.output())
		published := c.tryKubectl("get", "configmap", "-n", "kube-public", "cluster-info", "-o", "jsonpath={.data.kubeconfig}")
		assert.Contains(t, published.output(), strconv.Quote(base64.StdEncoding.EncodeToString([]byte(wanted.Kubernetes.Cert))))
	}, time.Minute, pollStep, "Kubernetes publishes other CAs")
}

// The cluster begins as the snapshot of the first release, which so is the snapshot from before the rotation.
func TestLongRestoresAcrossARotation(t *testing.T) {
	var (
		released            = savedState{filepath.Join(fixtures, "1", "snapshot.tar"), []string{"sealed"}}
		trust, sign, retire savedState
		old                 stolen
		rotated             pki.Roots
	)
	c := newCluster(t)
	c.ctl("local", "up", "--dir", c.dir, "--subnet", c.subnet, "--nodes", "1", "--from-snapshot", released.path)
	c.ctl("patch", "-p", "{apiServer: {shutdownDelay: 1s}, rollout: {minReady: 300ms, prePull: false}}")
	c.kubectl("create", "serviceaccount", "ci")
	old = c.steal()

	c.step("an abort in Trust drops the new keys", func(t *testing.T, c cluster) {
		c.ctl("rotate", "all", "--hold", "--no-wait")
		c.eventually(func() bool { return strings.Contains(c.try("rollout", "status", "-o", "json").output(), "Done") }, "a restart")
		c.pauseIn(pki.PhaseTrust)
		trust = c.backUp("trust", released)
		assert.Contains(t, c.ctl("rollout", "abort"), "aborted the rotation")
		c.usesOnly(old.keys)
		c.holds(trust)
	})
	c.step("Retire cannot be aborted", func(t *testing.T, c cluster) {
		c.ctl("rotate", "all", "--hold")
		c.renewKubeconfig()
		sign = c.backUp("sign", trust)
		c.ctl("rollout", "proceed")
		c.pauseIn(pki.PhaseRetire)
		retire = c.backUp("retire", sign)
		assert.Contains(t, c.try("rollout", "abort").output(), "can only go on")
		c.ctl("rollout", "resume")
		c.ctl("rollout", "status", "--wait")
		rotated = c.keysInForce("n1").Signing()
	})
	// No snapshot has the worker, since a cluster on a new machine would not be healthy without it.
	c.joinWorker(0, w5, strings.TrimSpace(c.ctl("token", "create", "--role", "worker")), "")
	c.runWorker(w5)
	c.ctl("node", "wait", w5)
	for _, b := range []savedState{retire, sign, trust, released} {
		c.step("in place, "+filepath.Base(b.path)+" brings no old key back", func(t *testing.T, c cluster) {
			said := c.refused(0, "etcd", "restore", b.path, "-n", "n1")
			assert.Equal(t, len(b.secrets) <= len(trust.secrets), strings.Contains(said, "no longer the cluster's"), said)
			c.usesOnly(rotated)
			assert.Empty(t, c.accepted(old, "n1"))
			c.holds(b)
			c.ctl("node", "wait", w5)
			assert.Equal(t, rotated.Kubernetes.Cert, c.keysInForce(w5).Bundle(pki.CA))
		})
	}
	c.step("the first release's add-ons are whole", holdsTheFixture)
	c.ctl("local", "down", "--dir", c.dir)

	for _, fresh := range []struct {
		name  string
		from  savedState
		steer string
		ends  pki.Roots
	}{
		{"Trust is aborted", trust, "abort", old.keys},
		{"Sign is aborted", sign, "abort", old.keys},
		{"Sign proceeds", sign, "proceed", rotated},
		{"Retire ends by itself", retire, "", rotated},
	} {
		t.Run("on a new machine, "+fresh.name, func(t *testing.T) {
			c := newCluster(t)
			c.ctl("local", "up", "--dir", c.dir, "--subnet", c.subnet, "--nodes", "1", "--from-snapshot", fresh.from.path)
			if fresh.steer != "" {
				c.awaitHold(resources.ReasonKeysHeld)
				c.holds(fresh.from)
				c.ctl("rollout", fresh.steer)
			}
			c.ctl("rollout", "status", "--wait")
			c.renewKubeconfig()
			c.usesOnly(fresh.ends)
			c.holds(fresh.from)
		})
	}
}

func TestLongNodesRejoinARestoreInTheMiddleOfARotation(t *testing.T) {
	c := up(t, 3, header+"# a comment\n"+brisk)
	c.kubectl("create", "serviceaccount", "ci")
	before, old := c.backUp("before", savedState{}), c.steal()
	c.ctl("rotate", "all", "--hold", "--timeout=8m")
	c.renewKubeconfig()
	rotated := c.keysInForce("n1").Signing()

	assert.Contains(t, c.refused(0, "etcd", "restore", before.path, "-n", "n1"), "goes on from the phase Sign")
	c.awaitHold(resources.ReasonKeysHeld)
	c.healthy()
	c.holds(before)
	c.ctl("rollout", "proceed")
	c.ctl("rollout", "status", "--wait")
	c.usesOnly(rotated)
	c.holds(before)
	for _, node := range three {
		assert.Equal(t, c.keysInForce("n1").Sets, c.keysInForce(node).Sets, node)
		assert.Empty(t, c.accepted(old, node), node)
	}
}
