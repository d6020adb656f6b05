//go:build long

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/skeg-project/skeg/pkg/resources"
)

// TestLongRealAddons needs ADDONS: a directory in which each entry is an add-on, as upstream projects publish them.
func TestLongRealAddons(t *testing.T) {
	dir := os.Getenv("ADDONS")
	require.True(t, filepath.IsAbs(dir), "set ADDONS to the absolute path of a directory of add-ons")
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	document, diff := header+"addons:\n", []string{"diff", "--server-side", "--force-conflicts", "--recursive"}
	for _, entry := range entries {
		if name := entry.Name(); filepath.Ext(name) != ".md" {
			document += fmt.Sprintf("  - {name: %s, files: [%q]}\n", strings.TrimSuffix(name, filepath.Ext(name)), filepath.Join(dir, name))
			diff = append(diff, "-f", filepath.Join(dir, name))
		}
	}
	c := up(t, 1, header)
	t.Log(c.refused(0, "apply", "-f", c.write("addons.yaml", document)))
	assert.Empty(t, c.kubectl(diff...))
	c.healthy()
}

func configMaps(prefix string, from, to, size int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		text.WriteString(configMap(prefix+strconv.Itoa(i), strings.Repeat(strconv.Itoa(i%10), size)))
	}
	return text.String()
}

func (c cluster) applyFile(name, objects string, args ...string) {
	c.ctl(append([]string{"patch", "-p", fmt.Sprintf("{addons: [{name: %s, files: [%q]}]}", name, c.write(name+".yaml", objects))}, args...)...)
}

func TestLongLargeAddon(t *testing.T) {
	c := up(t, 1, header)
	c.applyFile("large", configMaps("m", 0, 10_000, 3000))
	assert.Equal(t, 10_000, get[resources.ManifestStatusSpec](c)["large"].Applied)
	assert.Equal(t, strings.Repeat("9", 3000), c.value("m9999"))
	assert.Contains(t, c.refused(2, "patch", "-p", fmt.Sprintf("{addons: [{name: large, files: [%q]}]}",
		c.write("more.yaml", configMaps("m", 0, 20_001, 1)))), "20000")
}

func TestLongLockHolderDiesWhileApplyingAndPruning(t *testing.T) {
	const size, shift = 600, 400
	c := up(t, 3, header)
	etcd := c.etcd("n1")
	// Each round creates, keeps and deletes, and the holder is killed later in it than in the one before.
	for round, writes := range []int{0, 1, 150, 350, 450, 700} {
		holder := c.holder("manifests", "n1")
		from := round * shift
		changes := etcd.Watch(c.ctx(), "/registry/configmaps/default/m", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
		<-changes
		uid := c.tryKubectl("get", "configmap", fmt.Sprint("m", from), "-o", "jsonpath={.metadata.uid}").stdout.String()
		c.applyFile("moving", configMaps("m", from, from+size, 1), "--no-wait")
		for seen := 0; seen < writes; {
			reply := <-changes
			require.NoError(t, reply.Err())
			seen += len(reply.Events)
		}
		c.end(c.daemonPID(holder), syscall.SIGKILL)
		c.applyFile("moving", configMaps("m", from, from+size, 1))

		want := []string{"configmap/kube-root-ca.crt"}
		for i := from; i < from+size; i++ {
			want = append(want, fmt.Sprint("configmap/m", i))
		}
		assert.ElementsMatch(t, want, strings.Fields(c.kubectl("get", "configmaps", "-o", "name")), "round %d", round)
		if round > 0 {
			assert.Equal(t, uid, c.kubectl("get", "configmap", fmt.Sprint("m", from), "-o", "jsonpath={.metadata.uid}"))
		}
		c.start(holder)
		c.healthy()
	}
}

func TestLongEtcdChangeMovesLeadershipOnce(t *testing.T) {
	c := up(t, 3, header+brisk)
	term := func() uint64 {
		status, err := c.etcd("n1").Status(c.ctx(), "https://"+c.address("n1")+":2379")
		require.NoError(t, err)
		return status.RaftTerm
	}
	rest, err := clientcmd.BuildConfigFromFlags("", filepath.Join(c.dir, "kubeconfig"))
	require.NoError(t, err)
	rest.QPS = 50
	maps := dynamic.NewForConfigOrDie(rest).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace("default")
	c.kubectl("create", "configmap", "usual")

	for round := range 3 {
		before, ctx := term(), c.ctx()
		c.probed(func() {
			change := c.background("patch", "-p", fmt.Sprintf("{etcd: {extraArgs: {snapshot-count: %d}}}", 20000+round))
			for running := true; running; {
				select {
				case <-change.done:
					running = false
				default:
					var object *unstructured.Unstructured
					object, err = maps.Patch(ctx, "usual", types.MergePatchType, fmt.Appendf(nil, `{"data": {"at": %q}}`, time.Now()), metav1.PatchOptions{})
					if assert.NoError(t, err) {
						_, err = maps.Get(ctx, object.GetName(), metav1.GetOptions{})
						assert.NoError(t, err)
					}
				}
			}
			c.expect(0, change)
		})
		assert.LessOrEqual(t, term(), before+1)
	}
}

func TestLongUpgradeThatFailsOnItsLastAPIServerGoesBack(t *testing.T) {
	c := up(t, 3, header+brisk+"kubernetes: {version: 1.33.4}\n")
	// 1.34 has no such flag, and preflight does not see one node's own overrides.
	c.ctl("patch", "--local", "-n", "n3", "-p", "{overrides: {apiServer: {extraArgs: {feature-gates: PodDisruptionConditions=true}}}}")
	c.seamless(func() {
		said := c.refused(1, "upgrade", "--to", "1.34.3")
		assert.Contains(t, said, "kube-apiserver failed on n3")
		assert.Contains(t, said, "PodDisruptionConditions")
	})
	assert.Equal(t, slices.Repeat([]string{"1.33.4"}, 3), c.versions(three))
	assert.Contains(t, c.ctl("config", "show"), "1.33.4")
	assert.Contains(t, c.proxyImage(), "v1.33.4")
	c.healthy()
}

func TestLongUpgradeSurvivesTheLeadersDeathAtEveryStep(t *testing.T) {
	c := up(t, 3, header+brisk+"kubernetes: {version: 1.33.4}\n")
	c.seamless(func() {
		upgrade := c.background("upgrade", "--to", "1.34.3")
		for step := range 2 * 3 * 3 {
			c.awaitStep(2, step)
			if step == 0 {
				c.end(upgrade.Process.Pid, syscall.SIGKILL)
			}
			c.killLeader()
		}
		c.ctl("rollout", "status", "--wait")
	})
	assert.Equal(t, slices.Repeat([]string{"1.34.3"}, 3), c.versions(three))
	assert.Len(t, c.steps(2), 2*3*3)
	c.healthy()
}
