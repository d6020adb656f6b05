package rollout_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

var seeds = flag.Int("seeds", 18, "how many histories to simulate for each size of cluster")

var (
	sizes        = []int{1, 2, 3, 5}
	poolNames    = []string{"", "canary", "main"}
	testVersions = []string{"1.34.3", "1.33.4", "1.33.1", "1.33.6", "1.32.9", "1.32.5"}
)

// An event is something that happens to a cluster. pick chooses its node, component or version.
type event struct {
	name   string
	happen func(c *cluster, pick int)
}

func choose[T any](from []T, pick int) T { return from[pick%len(from)] }

var changes = []event{
	{"upgrade", func(c *cluster, pick int) { c.upgrade(choose(testVersions, pick)) }},
	{"settings", func(c *cluster, pick int) { c.change(choose(component.All[1:], pick)) }},
	{"emulation", func(c *cluster, pick int) { c.patch(fmt.Sprintf("rollout: {emulate: %t, soak: 0s}", pick%2 == 0)) }},
	{"soak", func(c *cluster, pick int) { c.patch(fmt.Sprintf("rollout: {emulate: true, soak: %ds}", pick%4*20)) }},
	{"pace", func(c *cluster, pick int) { c.patch(fmt.Sprintf("rollout: {maxUnavailableWorkers: %d}", 1+pick%3)) }},
	{"a pool's settings", func(c *cluster, pick int) {
		c.patch(fmt.Sprintf("pools: [{name: %s, kubelet: {config: {maxPods: %d}}}]", choose(poolNames[1:], pick), 1+c.state.Head.Number))
	}},
	{"policy", func(c *cluster, pick int) {
		c.patch("rollout: {onFailure: " + choose([]string{"pause", "rollback"}, pick) + "}")
	}},
}

// A command may be refused, which does not fail the test.
var commands = []event{
	{"pause", func(c *cluster, _ int) { c.logf("%v", c.pause()) }},
	{"resume", func(c *cluster, _ int) { c.logf("%v", c.resume()) }},
	{"abort", func(c *cluster, _ int) { c.logf("%v", c.abort()) }},
	{"the window closes for a while", func(c *cluster, _ int) {
		c.patch(fmt.Sprintf("rollout: {windows: [{from: %q, to: %q}]}", c.now.Add(2*time.Minute).Format("15:04"), c.now.Add(time.Minute).Format("15:04")))
	}},
	{"reboot all", func(c *cluster, pick int) { c.logf("%v", c.reboot(records.Reboot{IfRequired: pick%3 == 0})) }},
	{"reboot one", func(c *cluster, pick int) {
		c.logf("%v", c.reboot(records.Reboot{Nodes: []string{choose(c.all(), pick).name}}))
	}},
	{"rewrite", func(c *cluster, _ int) { c.askForRewrite() }},
	{"proceed", func(c *cluster, _ int) { c.logf("%v", c.proceed()) }},
	{"a pool is paused or unpaused", func(c *cluster, pick int) {
		c.patch(fmt.Sprintf("pools: [{name: %s, paused: %t}]", choose(poolNames[1:], pick), pick%3 > 0))
	}},
	{"a worker changes pools", func(c *cluster, pick int) {
		if len(c.workers) > 0 {
			c.assign(choose(c.workers, pick/3), choose(poolNames, pick))
		}
	}},
	{"join", func(c *cluster, _ int) {
		if len(c.nodes) < slices.Max(sizes) {
			c.join()
		}
	}},
	{"a worker joins", func(c *cluster, _ int) { c.addWorkers(1) }},
}

var faults = []event{
	{"the next step fails", func(c *cluster, pick int) { c.nextFault = choose([]behaviour{crashes, hangs}, pick) }},
	{"relapse", func(c *cluster, pick int) {
		if len(c.taken) > 0 {
			step := c.taken[len(c.taken)-1-pick/2%min(len(c.taken), 8)]
			c.logf("of %s on %s", step.Component, step.Node)
			c.node(step.Node).processes[step.Component].inject(choose([]behaviour{crashes, hangs}, pick))
		}
	}},
	{"power cut", func(c *cluster, pick int) { c.powerOff(choose(c.all(), pick)) }},
	{"power returns", func(c *cluster, _ int) { c.powerOn() }},
	{"late reports", func(c *cluster, pick int) { choose(c.all(), pick).muted = lease }},
	{"new leader", func(c *cluster, pick int) {
		c.newLeader()
		c.leaderless = pick % lease
		c.storage.forget()
	}},
	{"etcd election", func(c *cluster, pick int) { c.etcdLeader = choose(c.nodes, pick).name }},
	{"no binaries", func(c *cluster, pick int) { choose(c.all(), pick).cannotFetch = true }},
	{"a budget blocks", func(c *cluster, pick int) { choose(c.all(), pick).blocked = true }},
	{"a machine will not boot", func(c *cluster, pick int) { choose(c.all(), pick).machine.dead = true }},
	{"a webhook refuses rewrites", func(c *cluster, pick int) {
		c.objects.refused = choose([]records.Leftover{readable, removedIn34}, pick)
	}},
	{"no snapshot", func(c *cluster, _ int) { c.cannotSnapshot = true }},
	{"kube-proxy is stuck", func(c *cluster, _ int) { c.proxyStuck = true }},
	{"repairs", func(c *cluster, _ int) { c.clearFaults(component.All...) }},
}

func (c *cluster) powerOn() {
	for _, n := range c.all() {
		n.off = n.machine.booting > 0
	}
}

// clearFaults ends all faults except broken pods. It also repairs the pods of the given components.
func (c *cluster) clearFaults(repaired ...config.ComponentName) {
	c.powerOn()
	c.objects.refused = records.Leftover{}
	c.nextFault, c.cannotSnapshot, c.proxyStuck = works, false, false
	c.storage.broken = false
	for _, n := range c.all() {
		n.cannotFetch, n.blocked, n.machine.dead = false, false, false
		for name, p := range n.processes {
			if slices.Contains(repaired, name) {
				clear(p.behaviours)
			}
		}
	}
}

func (c *cluster) unpausePools() {
	for _, pool := range c.state.Head.Config.Pools {
		if pool.Paused {
			c.patch("pools: [{name: " + pool.Name + ", paused: false}]")
		}
	}
}

// dice returns an endless series of numbers for a seed. They are hashed to spread them, because rapid favours small numbers.
func dice(seed int) func(sides int) int {
	const most = 128
	rolls := rapid.SliceOfN(rapid.Uint32(), most, most).Example(seed)
	var state uint32
	var n int
	return func(sides int) int {
		state = (state+rolls[n%most])*1664525 + 1013904223
		n++
		return int(state>>8) % sides
	}
}

func eachHistory(t *testing.T, count int, simulate func(t *testing.T, c *cluster, roll func(int) int)) {
	for _, size := range sizes {
		for seed := range count {
			t.Run(fmt.Sprintf("nodes=%d,seed=%d", size, seed), func(t *testing.T) {
				t.Parallel()
				c := newCluster(t, size)
				c.addWorkers(seed % 4)
				if seed%3 == 2 {
					c.addWorkers(2)
					c.patch("pools: [{name: canary, soak: 20s}, {name: main, maxUnavailable: 100%}]")
					for i, n := range c.workers {
						c.assign(n, choose(poolNames, i+1))
					}
					c.settle()
				}
				simulate(t, c, dice(seed*10+size))
			})
		}
	}
}

func TestInvariantsHoldWhateverFails(t *testing.T) {
	eachHistory(t, *seeds, func(_ *testing.T, c *cluster, roll func(int) int) {
		choose(changes[:2], roll(3)).happen(c, roll(picks))
		c.suffer(roll)
	})
}

func TestInvariantsHoldWhateverFailsDuringReboots(t *testing.T) {
	eachHistory(t, *seeds/3, func(_ *testing.T, c *cluster, roll func(int) int) {
		c.logf("%v", c.reboot(records.Reboot{}))
		c.suffer(roll)
	})
}

func TestInvariantsHoldWhateverFailsDuringASoak(t *testing.T) {
	eachHistory(t, *seeds/2, func(_ *testing.T, c *cluster, roll func(int) int) {
		if c.patch("rollout: {soak: 90s}"); roll(2) == 0 {
			c.patch(storageCheck)
		}
		c.upgrade(choose(testVersions[:2], roll(2)))
		c.untilReason(resources.ReasonUpgradeSoaking)
		c.run(roll(90))
		c.suffer(roll)
	})
}

const picks = 240

// suffer lets events happen to a rollout, and checks where it ends.
func (c *cluster) suffer(roll func(int) int) {
	for range 1 + roll(12) {
		c.run(roll(1 + choose([]int{2, 8, 12 * len(c.nodes)}, roll(3))))
		from := choose([][]event{changes[:2], changes, commands, faults[:4], faults[:4], faults}, roll(6))
		e := choose(from, roll(len(from)))
		c.logf("event: %s", e.name)
		e.happen(c, roll(picks))
	}
	c.run(roll(3 * stepTimeout))

	// Broken pods stay broken, except etcd's: without etcd the leader can decide nothing.
	c.logf("faults stop")
	c.clearFaults(etcd)
	c.run(stepTimeout + lease)
	c.settle()
	c.checkEnd()

	c.logf("a person mends everything")
	c.clearFaults(component.All...)
	c.run(stepTimeout + lease)
	c.unpausePools()
	c.logf("%v", c.resume())
	r := c.settle()
	c.checkEnd()
	c.holds("ends-somewhere", r.Phase == resources.PhaseComplete || r.ReasonCode == resources.ReasonPoolPaused || len(c.nodes) == 2, "with nothing wrong, the rollout stays %s: %s", r.Phase, r.Reason)
}

func TestPreviewIsWhatHappensWhenNothingFails(t *testing.T) {
	eachHistory(t, *seeds/6, func(t *testing.T, c *cluster, roll func(int) int) {
		c.etcdLeader = choose(c.nodes, roll(len(c.nodes))).name
		for range 2 {
			before := c.state.Head
			for range 1 + roll(4) {
				choose(changes, roll(len(changes))).happen(c, roll(12))
			}
			if len(c.nodes) == 2 && before.Settings(etcd).Shape() != c.state.Head.Settings(etcd).Shape() {
				c.patch("etcd: null") // neither of two members may restart
			}
			preview := rollout.Preview(c.state, c.survey(), c.state.Head)
			c.taken = nil

			require.Equal(t, resources.PhaseComplete, c.settle().Phase)
			c.checkEnd()
			require.True(t, slices.Equal(preview, c.taken), "previewed %v\nbut took %v", preview, c.taken)
			for _, step := range c.taken {
				pool := c.state.Members[step.Node].Pool
				c.holds("smallest-restart", before.ForPool(pool).Settings(step.Component).Shape() != c.state.Head.ForPool(pool).Settings(step.Component).Shape(),
					"%s was restarted, and its inputs had not changed", step.Component)
			}
		}
	})
}
