//go:build long

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/pkg/resources"
)

func (c cluster) logged(node, text string) bool {
	log, err := os.ReadFile(filepath.Join(c.stateDir(node), "skegd.log"))
	require.NoError(c.t, err)
	return strings.Contains(string(log), text)
}

// moveOneOfThree takes a node that down has stopped to another address, while the other two fail no request.
func moveOneOfThree(site, c cluster, node, from, to string, down func()) {
	t := c.t
	assert.Empty(t, c.restarted(others(node), func() {
		c.movesItsSeat(node, from, to, func() {
			down()
			c.seamless(func() {
				c.move(0, node, to)
				site.runMoved(node)
				c.awaitMove(node, to)
			})
		})
	}))
	assert.Contains(t, c.arguments(c.pids(node)[node+"/kube-apiserver"]), "--advertise-address="+to)
	c.eventually(func() bool {
		return !slices.ContainsFunc(three, func(n string) bool { return !c.balances(n, to) || c.balances(n, from) })
	}, "every balancer following the move")
}

func TestLongMovingOneOfThreeThatWasOff(t *testing.T) {
	site := up(t, 3, header+brisk)
	site.kubectl("create", "configmap", "before", "--from-literal", "key=1")
	site.step("it catches up at its new address, while the others serve", func(t *testing.T, c cluster) {
		moveOneOfThree(site, c, "n3", c.address("n3"), c.elsewhere("n3"), func() {
			c.stop("n3")
			c.kubectl("--server", "https://"+c.address("n1")+":6443", "create", "configmap", "meanwhile", "--from-literal", "key=1")
		})
		assert.Equal(t, "1", c.kubectl("--server", "https://"+c.elsewhere("n3")+":6443", "get", "configmap", "meanwhile", "-o", "jsonpath={.data.key}"))
	})
	site.step("an address that was taken while the node was away is refused by the cluster", func(t *testing.T, c cluster) {
		seats := c.seats(c.address("n1"))
		c.stop("n3")
		c.joinWorker(0, w5, strings.TrimSpace(c.ctl("token", "create", "--role", "worker")), "")
		c.move(0, "n3", c.address(w5))
		site.runMoved("n3")
		c.eventually(func() bool { return c.logged("n3", "the cluster has n5 at") }, "the refusal in the node's log")
		assert.Equal(t, c.elsewhere("n3"), get[resources.MemberSpec](c)["n3"].Address.String())
		assert.Contains(t, c.seats(c.address("n1"))["n3"], c.elsewhere("n3")+":2380")
		c.ctl("node", "remove", w5, "--no-drain")
		c.awaitMove("n3", c.address(w5))
		seats["n3"] = strings.ReplaceAll(seats["n3"], c.elsewhere("n3"), c.address(w5))
		c.eventually(func() bool { return c.seats(c.address("n1"))["n3"] == seats["n3"] }, "etcd following")
	})
	site.step("a node does not move without a quorum to tell", func(t *testing.T, c cluster) {
		c.stop(three...)
		assert.Contains(t, c.move(2, "n2", c.elsewhere("n2")), "no answer from n1 at")
	})
	site.step("after a power cut the moved node is the one that makes the quorum", func(_ *testing.T, c cluster) {
		site.runMoved("n3")
		c.start("n1")
		c.eventually(func() bool { return c.value("before") == "1" }, "Kubernetes serving from n1 and n3")
		c.start("n2")
		c.healthy()
	})
}

func TestLongMovingOneOfThreeThatRuns(t *testing.T) {
	site := up(t, 3, header+brisk)
	site.kubectl("create", "configmap", "before", "--from-literal", "key=1")
	site.step("a copy of a running node cannot move", func(t *testing.T, c cluster) {
		for _, file := range []string{"seed.json", "node.json", "epoch-1/seat.json", "epoch-1/cluster.json"} {
			text, err := os.ReadFile(filepath.Join(c.stateDir("n2"), file))
			require.NoError(t, err)
			c.write("cluster/copy/"+file, string(text))
		}
		assert.Contains(t, c.move(2, "copy", c.elsewhere("n2")), "is a copy")
	})
	site.step("a node moves while its components still run at the old address", func(_ *testing.T, c cluster) {
		etcd := c.etcd("n1")
		list, err := etcd.MemberList(c.ctx())
		require.NoError(c.t, err)
		for _, member := range list.Members { // the leader's move costs an election, as its reboot does
			if member.Name == "n1" {
				for _, node := range others("n1") {
					_, _ = c.etcd(node).MoveLeader(c.ctx(), member.ID) // only the leader can
				}
			}
		}
		moveOneOfThree(site, c, "n3", c.address("n3"), c.elsewhere("n3"), func() { c.end(c.daemonPID("n3"), syscall.SIGTERM) })
	})
	site.step("a moved node is removed from etcd too, and one of two can move", func(t *testing.T, c cluster) {
		c.ctl("node", "remove", "n3")
		assert.Len(t, c.seats(c.address("n1")), 2)
		c.movesItsSeat("n2", c.address("n2"), c.elsewhere("n2"), func() {
			c.stop("n2")
			c.move(0, "n2", c.elsewhere("n2"))
			site.runMoved("n2")
			c.awaitMove("n2", c.elsewhere("n2"))
		})
		assert.Equal(t, "1", c.value("before"))
	})
}

func TestLongAWorkerFollowsARestoreAtAnotherAddress(t *testing.T) {
	c := up(t, 1, header+"rollout: {prePull: false}\n")
	c.joinWorker(0, w5, strings.TrimSpace(c.ctl("token", "create", "--role", "worker")), "")
	c.runWorker(w5)
	c.healthy()
	archive := filepath.Join(t.TempDir(), "snapshot.tar")
	c.ctl("etcd", "snapshot", archive)
	c.stop("n1", w5)

	require.NoError(t, os.RemoveAll(c.stateDir("n1")))
	c.skegd(0, "init", "--from-snapshot", archive, "--state-dir", c.stateDir("n1"), "-f", c.write("n1.yaml", fmt.Sprintf(
		"{apiVersion: skeg.dev/v1, kind: Node, name: n1, address: %s, balancer: {address: %s.1, apiServerPort: 7441, etcdPort: 7461}}", c.elsewhere("n1"), c.subnet)))
	require.NoError(t, os.Rename(filepath.Join(c.stateDir("n1"), "skegconfig"), filepath.Join(c.dir, "skegconfig")))
	c.runMoved("n1")
	c.move(0, w5, c.elsewhere(w5), "--control-plane", c.elsewhere("n1"))
	c.runWorker(w5)
	c.awaitMove(w5, c.elsewhere(w5))
}
