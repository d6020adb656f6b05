//go:build long

package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/pkg/resources"
)

// awaitSoakProofs waits until the leader has proven the soak once.
func (c cluster) awaitSoakProofs(nodes ...string) {
	c.eventually(func() bool {
		return slices.ContainsFunc(nodes, func(node string) bool { return c.logged(node, "the soak's proofs have passed") })
	}, "a pass of the soak's proofs")
}

func (c cluster) soak() resources.Soak {
	return *c.awaitHold(resources.ReasonUpgradeSoaking).Soak
}

func TestLongAMinorSoaksAndGoesBack(t *testing.T) {
	c := up(t, 3, header+"kubernetes: {version: 1.33.4}\nrollout: {soak: 6h}\n")
	var written []string
	write := func() {
		name := fmt.Sprint("write-", len(written))
		c.kubectl("create", "configmap", name, "--from-literal", "key="+name)
		written = append(written, name)
	}
	writeDuring := func(run *command, reached func() bool) {
		c.eventually(func() bool { write(); return reached() }, "the end of %v", run.Args)
	}
	rolloutOf := func(revision int64) resources.RolloutSpec {
		return get[resources.RolloutSpec](c)[strconv.FormatInt(revision, 10)]
	}
	assert.Contains(t, c.ctl("upgrade", "--to", "1.34.3", "--dry-run"), "soak Kubernetes 1.34.3 for 6h")

	c.seamless(func() {
		upgrade := c.background("upgrade", "--to", "1.34.3")
		c.awaitStep(2, 8)
		soak := c.soak()
		assert.Equal(t, slices.Repeat([]string{"1.34.3 as 1.33"}, 3), c.versions(three))
		assert.Contains(t, c.proxyImage(), "v1.33.4")
		assert.Contains(t, c.expect(0, c.background("health", "--wait", "1m")).output(), "Kubernetes 1.34.3 soaks until")
		assert.Contains(t, c.ctl("rollout", "status"), "Kubernetes 1.34.3 soaks until")
		c.awaitSoakProofs(three...)
		write()
		c.kubectl("create", "secret", "generic", "soaked", "--from-literal", "key=1")

		c.applyFile("kept", configMap("kept", "1"))
		assert.Contains(t, c.ctl("patch", "-p", "scheduler: {extraArgs: {v: 3}}"), "apart from the rest of the upgrade")
		assert.Contains(t, c.refused(1, "patch", "-p", "scheduler: {extraArgs: {kube-api-qps: many}}"), "was rolled back")
		c.killLeader()
		c.healthy()
		assert.Equal(t, soak.Until, c.soak().Until)
		assert.Equal(t, slices.Repeat([]string{"1.34.3 as 1.33"}, 3), c.versions(three))

		back := c.head() + 1
		abort := c.background("rollout", "abort")
		writeDuring(abort, func() bool { return rolloutOf(back).Phase == resources.PhaseComplete })
		c.expect(0, abort)
		said := c.expect(1, upgrade).output()
		assert.Contains(t, said, "This command waits through the soak")
		assert.Contains(t, said, "goes back to Kubernetes 1.33.4")
	})

	assert.Equal(t, slices.Repeat([]string{"1.33.4"}, 3), c.versions(three))
	stored := strings.Fields(c.kubectl("get", "configmaps", "-o", "jsonpath={.items[*].data.key}"))
	assert.Subset(t, stored, written)
	t.Logf("%d writes are all there", len(written))
	assert.Equal(t, "MQ==", c.kubectl("get", "secret", "soaked", "-o", "jsonpath={.data.key}"))
	assert.Equal(t, "1", c.value("kept"))
	assert.Contains(t, c.arguments(c.pids("n1")["n1/kube-scheduler"]), "--v=3")
	c.healthy()
	c.leavesNoCanary()
}

func TestLongASoakIsRestoredAndEnds(t *testing.T) {
	c := up(t, 1, header+"kubernetes: {version: 1.33.4}\nrollout: {soak: 6h}\nmetrics: {port: "+metricsPort+"}\n")
	one := []string{"n1"}
	c.ctl("upgrade", "--to", "1.34.3", "--no-wait")
	soak := c.soak()
	c.awaitSoakProofs(one...)
	assert.InDelta(t, soak.Until.Unix(), c.scrape("n1")["skeg_upgrade_soak_end_timestamp_seconds"], 1)

	c.step("a proof that fails rolls the upgrade back", func(t *testing.T, c cluster) {
		// The webhook has no backend, so the API server can admit no Pod.
		broken := c.write("webhook.yaml", deadWebhook("pods"))
		c.kubectl("apply", "-f", broken)
		c.eventually(func() bool { return c.tryKubectl("run", "x", "--image=x", "--dry-run=server").code != 0 }, "a refusal by the webhook")
		c.ctl("rollout", "proceed")
		assert.Contains(t, c.refused(1, "rollout", "status", "--wait"), "cannot admit a Pod")
		assert.Equal(t, []string{"1.33.4"}, c.versions(one))
		c.kubectl("delete", "-f", broken)
		c.ctl("upgrade", "--to", "1.34.3", "--no-wait")
		soak = c.soak()
	})

	c.step("add-ons are pruned", func(_ *testing.T, c cluster) {
		c.applyFile("app", configMap("kept", "1")+configMap("pruned", "1"))
		c.applyFile("app", configMap("kept", "1"))
		c.eventually(func() bool { return c.value("pruned") == "" }, "the pruning")
	})

	c.step("a restore begins the soak again", func(t *testing.T, c cluster) {
		snapshot := filepath.Join(t.TempDir(), "soak.tar")
		c.ctl("etcd", "snapshot", snapshot)
		c.ctl("etcd", "restore", snapshot, "-n", "n1")
		c.healthy()
		assert.True(t, c.soak().Began.After(soak.Began))
		assert.Equal(t, []string{"1.34.3 as 1.33"}, c.versions(one))
	})

	c.step("proceed finishes the upgrade", func(t *testing.T, c cluster) {
		c.ctl("rollout", "proceed")
		c.ctl("rollout", "status", "--wait")
		require.Equal(t, []string{"1.34.3"}, c.versions(one))
		assert.Contains(t, c.proxyImage(), "v1.34.3")
		assert.Contains(t, c.try("rollout", "abort").output(), "nothing to abort")
		c.leavesNoCanary()
	})
}
