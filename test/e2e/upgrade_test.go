package e2e

import (
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/etcd/registry"
	"github.com/skeg-project/skeg/pkg/resources"
)

// versions returns what each API server says of itself.
func (c cluster) versions(nodes []string) []string {
	var versions []string
	for _, node := range nodes {
		var info struct{ GitVersion, Minor, EmulationMinor string }
		require.NoError(c.t, json.Unmarshal([]byte(c.kubectl("--server", "https://"+c.address(node)+":6443", "get", "--raw", "/version")), &info))
		text, _, _ := strings.Cut(strings.TrimPrefix(info.GitVersion, "v"), "-")
		if info.EmulationMinor != "" && info.EmulationMinor != strings.TrimSuffix(info.Minor, "+") {
			text += " as 1." + info.EmulationMinor
		}
		versions = append(versions, text)
	}
	return versions
}

func (c cluster) proxyImage() string {
	return c.kubectl("get", "daemonset", "-n", "kube-system", "kube-proxy", "-o", "jsonpath={.spec.template.spec.containers[0].image}")
}

// storedVersions counts the objects below a key in etcd, by their apiVersion.
func (c cluster) storedVersions(prefix string) map[string]int {
	counts := map[string]int{}
	require.NoError(c.t, registry.Scan(c.ctx(), c.etcd("n1"), prefix, clientv3.GetPrefixRangeEnd(prefix), func(page []registry.Object) error {
		for _, object := range page {
			counts[object.APIVersion]++
		}
		return nil
	}))
	return counts
}

func withoutRewrites(steps []resources.Step) []resources.Step {
	return slices.DeleteFunc(steps, func(s resources.Step) bool { return s.Kind == resources.StepRewrite })
}

// steps returns the steps on nodes of the rollouts from a revision on, in order.
func (c cluster) steps(from int64) (steps []resources.Step) {
	rollouts := get[resources.RolloutSpec](c)
	for r, ok := rollouts[strconv.FormatInt(from, 10)]; ok; r, ok = rollouts[strconv.FormatInt(r.Revision+1, 10)] {
		steps = append(steps, withoutRewrites(r.Steps)...)
	}
	return steps
}

// awaitStep returns once the nth step from a revision on has begun.
func (c cluster) awaitStep(from int64, n int) {
	c.eventually(func() bool {
		steps := c.steps(from)
		return len(steps) > n && steps[n].State != resources.StepPending
	}, "step %d beginning", n)
}

func (c cluster) killLeader() {
	var leader string
	c.eventually(func() bool {
		leader = c.holder("leader", "n1")
		return leader != ""
	}, "a leader")
	c.end(c.daemonPID(leader), syscall.SIGKILL)
	c.start(leader)
}

func TestUpgradeAcrossTwoMinors(t *testing.T) {
	c := up(t, 3, header+brisk+"kubernetes: {version: 1.32.3}\nproxy: {image: \"mirror.test:5000/kube-proxy:v1.32.3-fips\"}\n")
	c.kubectl("create", "secret", "generic", "stored", "--from-literal", "key=1")
	c.kubectl("create", "configmap", "stored", "--from-literal", "key=1")
	stored := func() string { return c.kubectl("get", "secret/stored", "configmap/stored", "-o", "yaml") }
	before := stored()

	c.step("preflight names all that the way would break, before any change", func(t *testing.T, c cluster) {
		said := c.refused(2, "patch", "-p", `{kubernetes: {version: 1.34.3}, apiServer: {extraArgs: {cloud-provider: ""}},
			scheduler: {extraArgs: {feature-gates: PodDisruptionConditions=true}, image: "mirror.test/scheduler"}}`)
		assert.Regexp(t, `1\.33\.4 kube-apiserver.*cloud-provider`, said)
		assert.Regexp(t, `1\.34\.3 kube-scheduler.*PodDisruptionConditions`, said)
		assert.EqualValues(t, 1, c.head())
	})

	c.step("one command does it, as planned, though the client and the leader are killed", func(t *testing.T, c cluster) {
		plan := jsonLines[struct{ Steps []resources.Step }](c, c.ctl("upgrade", "--to", "1.34.3", "--dry-run", "-o", "json"))[0].Steps
		require.Len(t, plan, 2*(2*3*3+1), "two minors, each in two halves of three components on three nodes, and with a rewrite")
		plan = withoutRewrites(plan)
		c.seamless(func() {
			upgrade := c.background("upgrade", "--to", "1.34.3")
			c.awaitStep(2, 1)
			require.NoError(t, upgrade.Process.Signal(os.Interrupt))
			assert.Contains(t, upgrade.wait().stderr.String(), "watching")
			c.killLeader()

			c.awaitStep(2, 4)
			c.ctl("rollout", "pause")
			assert.Equal(t, slices.Repeat([]string{"1.33.4 as 1.32"}, 3), c.versions(three))
			assert.Equal(t, "mirror.test:5000/kube-proxy:v1.32.3-fips", c.proxyImage())
			c.ctl("rollout", "resume", "-n", "n3")

			for _, step := range []int{9, 16, 20} {
				c.awaitStep(2, step)
				c.killLeader()
			}
			c.ctl("rollout", "status", "--wait")
		})
		for i := range plan {
			plan[i].State = resources.StepDone
		}
		// Which node goes last depends on who leads by then.
		taken := c.steps(2)
		for _, steps := range [][]resources.Step{plan, taken} {
			for group := range slices.Chunk(steps, len(three)) {
				slices.SortFunc(group, func(a, b resources.Step) int { return strings.Compare(a.Node, b.Node) })
			}
		}
		assert.Equal(t, plan, taken)
		assert.Equal(t, slices.Repeat([]string{"1.34.3"}, 3), c.versions(three))
		assert.Equal(t, "mirror.test:5000/kube-proxy:v1.34.3-fips", c.proxyImage())
		assert.Equal(t, before, stored())
		assert.EqualValues(t, 3, c.head())
		for _, number := range []string{"2", "3"} {
			_, path, _ := strings.Cut(get[resources.RolloutSpec](c)[number].Snapshot, ":")
			assert.FileExists(t, path)
		}
		assert.Equal(t, map[string]int{"networking.k8s.io/v1": 1}, c.storedVersions("/registry/servicecidrs/"), "1.33 stored it as v1beta1")
		c.healthy()
	})

	c.step("there is no way back", func(t *testing.T, c cluster) {
		assert.Contains(t, c.refused(2, "rollback"), "cannot downgrade")
		assert.Contains(t, c.refused(2, "upgrade", "--to", "1.34.0"), "cannot downgrade")
	})
}
