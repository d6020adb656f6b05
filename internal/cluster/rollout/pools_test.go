package rollout_test

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// withPools returns a cluster with a worker for each entry of members, which names its pool. The cluster has the pools canary and
// main, adjusted by patch.
func withPools(t *testing.T, patch string, members ...string) *cluster {
	c := withWorkers(t, len(members))
	c.patch("pools: [{name: canary}, {name: main}]")
	c.patch(patch)
	for i, pool := range members {
		c.assign(c.workers[i], pool)
	}
	require.Equal(t, resources.PhaseComplete, c.settle().Phase)
	c.taken = nil
	return c
}

func (c *cluster) assign(n *node, pool string) {
	member := c.state.Members[n.name]
	member.Pool = pool
	c.state.Members[n.name] = member
}

func (c *cluster) newLeader() {
	c.snapshotOf, c.knownLeader, c.tasks, c.verdict, c.leaderless = 0, "", nil, rollout.SoakVerdict{}, 1
}

// touched lists the nodes of the steps that have been granted.
func (c *cluster) touched() (names []string) {
	for _, step := range c.taken {
		names = append(names, step.Node)
	}
	return names
}

func (c *cluster) untilReason(code resources.ReasonCode) {
	c.t.Helper()
	c.until(func() bool { return c.rollout().ReasonCode == code })
}

func (c *cluster) outline() (lines []string) {
	for _, step := range rollout.Outline(c.state, c.state.Head, rollout.Preview(c.state, c.survey(), c.state.Head), c.now) {
		lines = append(lines, cmp.Or(step.Node, step.Change))
	}
	return lines
}

// poolOf returns a node's pool in the head, and its place among the pools.
func (c *cluster) poolOf(node string) (config.Pool, int) {
	pools := c.state.Head.Config.Pools
	if n := slices.IndexFunc(pools, func(p config.Pool) bool { return p.Name == c.state.Members[node].Pool }); n >= 0 {
		return pools[n], n
	}
	return config.Pool{}, len(pools)
}

// checkBeginning checks a step of one node that begins now, beside the others in progress.
func (c *cluster) checkBeginning(node string, updates map[string]records.NodeUpdate) {
	head := c.state.Head
	c.checkWindow(node, updates[node].Component)
	c.checkChecks(node, updates[node].Component)
	pool, place := c.poolOf(node)
	limit, size := head.Config.Rollout.MaxUnavailableWorkers, 0
	for _, n := range c.workers {
		other, otherPlace := c.poolOf(n.name)
		if otherPlace == place {
			size++
		}
		status := c.state.Reports[n.name].Components[kubelet]
		waits := c.state.Online[n.name] && !other.Paused && status.Shape != head.ForPool(other.Name).Settings(kubelet).Shape()
		c.holds("pool-by-pool", otherPlace >= place || !waits || head.Undoes != 0 || !c.state.Members[node].Worker(), "%s begins while %s of pool %s waits", node, n.name, other.Name)
	}
	if digits, percent := strings.CutSuffix(string(pool.MaxUnavailable), "%"); digits != "" {
		if limit, _ = strconv.Atoi(digits); percent {
			limit = max(1, size*limit/100)
		}
	}
	c.holds("max-unavailable", len(updates) <= limit, "%d workers are taken at once, with a limit of %d", len(updates), limit)
	c.holds("pool-by-pool", !pool.Paused || head.Undoes != 0 || c.onlyKeys(node, kubelet), "%s begins while its pool is paused", node)
	for other := range updates {
		_, otherPlace := c.poolOf(other)
		c.holds("pool-by-pool", otherPlace == place, "%s and %s are of different pools", node, other)
		c.holds("one-zone", c.node(other).zone == c.node(node).zone || head.Config.Rollout.MixZones, "%s and %s are in different zones", node, other)
	}
}

func TestWorkersMovePoolByPoolWithinEachBudget(t *testing.T) {
	c := withPools(t, "pools: [{name: main, maxUnavailable: 50%}]", "", "main", "main", "main", "main", "main", "canary")
	c.change(kubelet)
	assert.Equal(t, []string{"w7", "w2", "w3", "w4", "w5", "w6", "w1"}, c.outline())
	c.untilTaken(2)
	assert.Len(t, c.state.NodeUpdates, 2)
	r := c.settle()
	c.checkEnd()
	assert.Equal(t, []string{"w7", "w2", "w3", "w4", "w5", "w6", "w1"}, c.touched())
	assert.Equal(t, []resources.PoolProgress{{Name: "canary", Steps: 1, Done: 1}, {Name: "main", Steps: 5, Done: 5}, {Steps: 1, Done: 1}}, r.Pools)
}

func TestZonesTakeTurnsUnlessTheyMayMix(t *testing.T) {
	for mix, want := range map[bool][]string{false: {"w1", "w3"}, true: {"w1", "w2", "w3", "w4"}} {
		c := withPools(t, fmt.Sprintf("rollout: {maxUnavailableWorkers: 4, mixZones: %t}", mix), "", "", "", "")
		c.node("w2").zone, c.node("w4").zone = "b", "b"
		c.change(kubelet)
		c.untilTaken(1)
		assert.Equal(t, want, c.touched())
		assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	}
}

func TestASoakOutlastsNewLeadersAndRevisionsAndCostsNoWrite(t *testing.T) {
	c := withPools(t, "pools: [{name: canary, soak: 100s}, {name: main, soak: 1h}]", "canary", "main")
	c.change(kubelet)
	assert.Equal(t, []string{"w1", "soak pool canary for 1m40s", "w2"}, c.outline())
	c.untilReason(resources.ReasonSoaking)
	end := c.rollout().Hold.Until
	assert.WithinDuration(t, c.now.Add(100*time.Second), end, 2*time.Second)

	c.run(10)
	c.newLeader()
	c.patch("etcd: {snapshots: {keep: 3}}")
	c.run(10)
	outcome := c.decide()
	assert.Equal(t, rollout.Outcome{Wake: end}, outcome)
	assert.True(t, rollout.Holds(c.rollout()))

	c.until(func() bool { return len(c.state.NodeUpdates) > 0 })
	assert.Equal(t, end, c.now)
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase, "the last pool has none after it to soak for")
}

func TestAFailureInASoakIsRolledBackThereAlone(t *testing.T) {
	for name, spoil := range map[string]func(*node){
		"the kubelet crashes":   func(n *node) { n.processes[kubelet].inject(crashes) },
		"the Node is not Ready": func(n *node) { n.unready = true },
	} {
		for _, superseded := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", superseded: ", superseded), func(t *testing.T) {
				c := withPools(t, "pools: [{name: canary, soak: 1h}]", "canary", "canary", "main", "")
				c.change(kubelet)
				c.untilReason(resources.ReasonSoaking)
				if superseded {
					c.patch("etcd: {snapshots: {keep: 3}}")
				}
				c.run(30)
				spoil(c.node("w2"))
				began := c.now
				require.Equal(t, resources.PhaseComplete, c.settle().Phase)
				c.checkEnd()
				assert.Equal(t, "w2", c.state.Rollouts[c.state.Head.Undoes].Failure.Node)
				assert.ElementsMatch(t, []string{"w1", "w2", "w1", "w2"}, c.touched())
				assert.Less(t, c.rollout().Advanced.Sub(began), time.Minute)
			})
		}
	}
}

func TestProceedEndsOneSoak(t *testing.T) {
	c := withPools(t, "pools: [{name: canary, soak: 1h}, {name: main, soak: 1h}]", "canary", "main", "")
	require.ErrorContains(t, c.proceed(), "waits for no soak")
	c.change(kubelet)
	c.untilReason(resources.ReasonSoaking)
	require.NoError(t, c.proceed())
	c.untilReason(resources.ReasonSoaking)
	assert.Equal(t, "main", c.rollout().Hold.Pool)
	assert.Equal(t, []string{"w1", "w2"}, c.touched())
}

func TestAPoolThatIsDownHasNotTriedTheChange(t *testing.T) {
	c := withPools(t, "pools: [{name: canary}]", "canary", "main")
	c.powerOff(c.node("w1"))
	c.run(lease + 1)
	c.change(kubelet)
	assert.Equal(t, []string{"w1", "wait for a worker of pool canary to be up", "w2"}, c.outline())
	r := c.settle()
	assert.Equal(t, resources.ReasonPoolDown, r.ReasonCode)
	assert.False(t, rollout.Holds(r), "health must call this a fault")
	assert.Empty(t, c.taken)

	require.NoError(t, c.proceed())
	assert.Equal(t, []string{"w1"}, c.settle().Behind)
	assert.Equal(t, []string{"w2"}, c.touched())
}

func TestAPausedPoolStaysBehindAndTheRolloutSaysSo(t *testing.T) {
	c := withPools(t, "pools: [{name: canary, paused: true}]", "canary", "main")
	before := c.state.Head
	c.upgrade("1.34.3")
	r := c.settle()
	assert.Equal(t, []string{"1.32.3", "1.34.3"}, c.kubelets())
	assert.Equal(t, resources.PhaseWaiting, r.Phase)
	assert.Equal(t, resources.ReasonPoolPaused, r.ReasonCode)
	assert.Equal(t, r.Revision, c.state.Baseline.Revision)
	assert.Equal(t, []string{"canary"}, rollout.Withheld(c.state, before))
	require.ErrorContains(t, c.proceed(), "paused: false")

	before = c.state.Head
	c.change(scheduler)
	assert.Equal(t, resources.ReasonPoolPaused, c.settle().ReasonCode)
	assert.Empty(t, rollout.Withheld(c.state, before), "this change asks nothing of the pool")

	c.patch("pools: [{name: canary, paused: false}]")
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	c.checkEnd()
}

func TestAnUpgradeStopsBeforeAPausedPoolWouldLagTooFar(t *testing.T) {
	c := withPools(t, "pools: [{name: canary, paused: true}]", "canary", "main")
	c.upgrade("1.36.3")
	assert.Contains(t, c.settle().Reason, "too old for Kubernetes 1.36.3")
	assert.Equal(t, []string{"1.32.3", "1.35.4"}, c.kubelets())
}

func TestARollbackReachesAPoolThatItPausesAgain(t *testing.T) {
	c := withPools(t, "pools: [{name: canary, paused: true}]", "canary", "main")
	c.patch("{pools: [{name: canary, paused: false, soak: 1h}], kubelet: {env: {A: b}}}")
	c.untilReason(resources.ReasonSoaking)
	require.NoError(t, c.abort())
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, []string{"w1", "w1"}, c.touched())
}

func TestAWorkerThatChangesPoolsGetsThatPoolsSettings(t *testing.T) {
	c := withPools(t, "pools: [{name: canary, soak: 1h}, {name: main, kubelet: {version: 1.31.4, config: {maxPods: 8}}}]", "canary", "")
	c.assign(c.node("w2"), "main")
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	c.checkEnd()
	assert.Equal(t, []string{"w2"}, c.touched())
	assert.Equal(t, []string{"1.32.3", "1.31.4"}, c.kubelets())
}

func TestAKubeletThatNeverMadeItsNodeReadyReachesNoLaterPool(t *testing.T) {
	for name, goOn := range map[string]func(*cluster){
		"a resume":     func(c *cluster) { require.NoError(c.t, c.resume()) },
		"a new change": func(c *cluster) { c.patch("etcd: {snapshots: {keep: 3}}") },
	} {
		t.Run(name, func(t *testing.T) {
			c := withPools(t, "rollout: {onFailure: pause}", "canary", "main")
			c.change(kubelet)
			c.untilTaken(1)
			c.node("w1").unready = true
			require.Equal(t, resources.PhasePaused, c.settle().Phase)
			goOn(c)
			require.Equal(t, resources.PhasePaused, c.settle().Phase)
			assert.Equal(t, []string{"w1"}, c.touched())

			c.node("w1").unready = false
			require.NoError(t, c.resume())
			assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
		})
	}
}
