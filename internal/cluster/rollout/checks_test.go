package rollout_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const storageCheck = "rollout: {checks: [{name: storage, objects: {apiVersion: example.com/v1, kind: Volume}, timeout: 30s}]}"

// storage simulates the objects that checks read, and the leader's evaluations of them.
type storage struct {
	// broken makes the check named storage false. So does a step on a worker, until rebuild after its end.
	broken    bool
	rebuild   time.Duration
	recovered time.Time
	// ended is when a step last ended, and busy has the nodes whose steps were in progress at the last tick.
	ended time.Time
	busy  []string

	// The leader keeps these in memory. An evaluation reads at the end of one tick, and its results arrive two ticks later.
	round            rollout.CheckRound
	reading, results evaluation
	evaluations      int
}

type evaluation struct {
	rollout.CheckResults
	began time.Time
}

func (s *storage) forget() {
	s.round, s.reading, s.results = rollout.CheckRound{}, evaluation{}, evaluation{}
}

// followChecks imitates the leader's checker, after a decision.
func (c *cluster) followChecks(round rollout.CheckRound) {
	s := &c.storage
	if round != s.round {
		s.forget()
		s.round = round
	}
	if round == (rollout.CheckRound{}) {
		return
	}
	if !s.reading.began.IsZero() {
		s.results = s.reading
	}
	s.reading = evaluation{rollout.CheckResults{Of: round}, c.now}
	s.evaluations++
	for _, check := range c.state.Head.Config.Rollout.Checks.Items() {
		if !c.serving() || (check.Name == "storage" && (s.broken || c.now.Before(s.recovered))) {
			s.reading.Unmet = append(s.reading.Unmet, resources.UnmetCheck{Name: check.Name, ReasonCode: resources.ReasonCheckFalse, Reason: "it is false for Volume data"})
		}
	}
}

// runStorage notes the steps that have ended, by what the nodes do and not by the rollout's record.
func (c *cluster) runStorage() {
	s := &c.storage
	var busy []string
	for _, n := range c.all() {
		_, updating := c.state.NodeUpdates[n.name]
		if updating && s.rebuild > 0 {
			s.recovered = c.now.Add(s.rebuild)
		}
		for name, p := range n.processes {
			updating = updating || (p.record.Trial != nil && name != kubelet && c.state.Online[n.name] && slices.Contains(c.nodes, n))
		}
		if updating {
			busy = append(busy, n.name)
		} else if slices.Contains(s.busy, n.name) && c.state.Online[n.name] {
			s.ended = c.now.Add(-time.Second)
		}
	}
	s.busy = busy
}

// checkChecks checks that a step which begins now rests on results that are true and newer than the last step, or has a reason not to.
func (c *cluster) checkChecks(on string, name config.ComponentName) {
	head, results := c.state.Head, c.storage.results
	status, reported := c.state.Reports[on].Components[name]
	served := c.count(func(n *node) bool {
		return c.state.Online[n.name] && n.processes[apiServer].ready && c.state.Reports[n.name].Components[apiServer].Healthy
	}) > 0
	turnsBack := head.Rotation.Active() && head.Rotation.Aborted && c.onlyKeys(on, name)
	if head.Undoes != 0 || head.Reverts != 0 || turnsBack || (reported && !status.Healthy) || (!served && !c.state.Members[on].Worker()) {
		return
	}
	for _, check := range head.Config.Rollout.Checks.Items() {
		if slices.Contains(c.rollout().Waived, resources.Hold{Check: check.Name}) {
			continue
		}
		unmet := slices.ContainsFunc(results.Unmet, func(u resources.UnmetCheck) bool { return u.Name == check.Name })
		c.holds("checked-first", !unmet, "%s on %s begins while %s is false", name, on, check.Name)
		c.holds("checked-first", results.Of.Revision == head.Number && !results.began.Before(c.storage.ended),
			"%s on %s begins on results from %d, and a step ended at %d", name, on, results.began.Unix(), c.storage.ended.Unix())
	}
}

// breakStorageInStep lets the given step break the check.
func (c *cluster) breakStorageInStep(step int) {
	c.untilTaken(step)
	c.storage.broken = true
	c.untilReason(resources.ReasonCheckFalse)
}

func TestAClusterWithoutStepsEvaluatesNoCheck(t *testing.T) {
	c := withPools(t, storageCheck, "")
	c.storage.broken = true
	c.patch("rollout: {maxUnavailableWorkers: 2}")
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Zero(t, c.storage.evaluations)

	c.storage.broken = false
	c.change(scheduler)
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, rollout.Outcome{}, c.decide())
}

func TestAFalseCheckHoldsEveryKindOfStepAndFailsNone(t *testing.T) {
	for name, begin := range map[string]func(*cluster){
		"a restart":     func(c *cluster) { c.change(scheduler) },
		"an upgrade":    func(c *cluster) { c.upgrade("1.33.4") },
		"a node update": func(c *cluster) { c.change(kubelet) },
		"a reboot":      func(c *cluster) { require.NoError(t, c.reboot(records.Reboot{})) },
	} {
		t.Run(name, func(t *testing.T) {
			c := withPools(t, storageCheck, "")
			c.storage.broken = true
			begin(c)
			c.run(100)
			r := c.rollout()
			assert.Equal(t, resources.PhaseWaiting, r.Phase)
			assert.Contains(t, r.Reason, "check storage does not hold: it is false for Volume data")
			assert.False(t, rollout.Holds(r), "health must report it")
			assert.True(t, c.decide().Empty(), "a rollout that holds writes nothing")
			assert.Empty(t, c.taken)
			assert.Empty(t, c.state.NodeUpdates)
			assert.Zero(t, c.snapshots)

			c.storage.broken = false
			assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
			c.checkEnd()
		})
	}
}

func TestTheNextWorkersAndTheEndWaitUntilStorageHasRecovered(t *testing.T) {
	c := withPools(t, storageCheck, "", "", "")
	c.patch("rollout: {maxUnavailableWorkers: 2}")
	c.storage.rebuild = 20 * time.Second
	c.change(kubelet)
	c.untilReason(resources.ReasonCheckFalse)
	assert.Equal(t, []string{"w1", "w2"}, c.touched())
	assert.Contains(t, c.rollout().Reason, "the rollout fails if that lasts until")
	recovered := c.storage.recovered
	c.until(func() bool { return len(c.state.NodeUpdates) > 0 })
	assert.True(t, c.now.After(recovered))
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.True(t, c.now.After(c.storage.recovered))
}

func TestACheckThatAStepBreaksForGoodRollsBack(t *testing.T) {
	for name, test := range map[string]struct {
		component config.ComponentName
		step      int
	}{"a first restart": {scheduler, 1}, "the last restart": {scheduler, 3}, "a first worker": {kubelet, 1}, "the last worker": {kubelet, 2}} {
		t.Run(name, func(t *testing.T) {
			c := withPools(t, storageCheck, "", "")
			c.change(test.component)
			number := c.state.Head.Number
			c.breakStorageInStep(test.step)
			c.run(25)
			require.Equal(t, number, c.state.Head.Number, "the check has time left")

			assert.Equal(t, resources.PhaseComplete, c.settle().Phase, "the false check does not hold the rollback")
			c.checkEnd()
			assert.Len(t, c.taken, 2*test.step)
			assert.Equal(t, &resources.Failure{
				Node: c.taken[test.step-1].Node, Component: test.component, Check: "storage", Reason: "check storage has not held for 30s: it is false for Volume data",
			}, c.state.Rollouts[number].Failure)
			steps := rollout.Detailed(c.state, c.state.Rollouts[number]).Steps
			failed := slices.DeleteFunc(steps, func(s resources.Step) bool { return s.State != resources.StepFailed })
			require.Len(t, failed, 1)
			assert.Equal(t, c.taken[test.step-1].Node, failed[0].Node)
		})
	}
}

func TestTheDefaultTimeoutOfACheckDrainsNoOtherNode(t *testing.T) {
	timeOut := func(step int) *cluster {
		c := withPools(t, "rollout: {checks: [{name: storage, objects: {apiVersion: example.com/v1, kind: Volume}}]}", "", "", "")
		c.change(kubelet)
		c.breakStorageInStep(step)
		c.now = c.now.Add(c.state.Head.Config.Rollout.StepTimeout.Std())
		c.settle()
		return c
	}
	assert.Equal(t, []string{"w1", "w1"}, timeOut(1).touched(), "the node that is blamed goes back")

	c := timeOut(2)
	require.Equal(t, resources.PhasePaused, c.rollout().Phase)
	assert.Equal(t, "storage", c.rollout().Failure.Check)
	assert.Equal(t, []string{"w1", "w2"}, c.touched())

	c.storage.broken = false
	require.NoError(t, c.resume())
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, []string{"w1", "w2", "w3"}, c.touched())
}

func TestACheckThatBreaksBetweenStepsOnlyHolds(t *testing.T) {
	c := withPools(t, storageCheck, "", "")
	c.patch(nightly)
	c.change(kubelet)
	c.untilTheWindow()
	c.untilTaken(1)
	c.now = c.now.Add(time.Minute)
	c.untilReason(resources.ReasonWindowClosed)
	c.run(5)
	assert.Zero(t, c.decide().Checks, "nothing is evaluated while the window is closed")
	c.storage.broken = true
	c.untilTheWindow()
	c.run(50)
	assert.Equal(t, resources.ReasonCheckFalse, c.rollout().ReasonCode)
}

func TestACheckThatBreaksWhileAPoolSoaksRollsBack(t *testing.T) {
	c := withPools(t, storageCheck, "canary", "main")
	c.patch("pools: [{name: canary, soak: 10m}]")
	c.change(kubelet)
	c.untilReason(resources.ReasonSoaking)
	c.run(60)
	c.breakStorageInStep(1)
	c.settle()
	assert.Equal(t, []string{"w1", "w1"}, c.touched())
}

func TestANewLeaderOrRevisionStillOwesTheChecks(t *testing.T) {
	for name, happen := range map[string]func(*cluster){
		"leader":   func(c *cluster) { c.storage.forget() },
		"revision": func(c *cluster) { c.patch("rollout: {maxUnavailableWorkers: 2}") },
	} {
		t.Run(name, func(t *testing.T) {
			c := withPools(t, storageCheck, "")
			c.change(kubelet)
			c.breakStorageInStep(1)
			c.run(20)
			happen(c)
			number := c.state.Head.Number
			c.settle()
			assert.Equal(t, resources.PhaseRolledBack, c.state.Rollouts[number].Phase)
		})
	}
}

func TestRemovingACheckEndsItsHold(t *testing.T) {
	c := withPools(t, storageCheck, "", "")
	c.change(kubelet)
	c.breakStorageInStep(1)
	c.patch("rollout: {checks: null}")
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, []string{"w1", "w2"}, c.touched())
	assert.Zero(t, c.rollout().Checks)
}

func TestProceedWaivesOnlyTheUnmetChecksAndOnlyForOneRequest(t *testing.T) {
	c := withPools(t, storageCheck, "")
	c.patch("rollout: {checks: [{name: other, objects: {apiVersion: v1, kind: Node}}]}")
	c.upgrade("1.34.3")
	c.breakStorageInStep(1)
	require.NoError(t, c.proceed())
	assert.Equal(t, []resources.Hold{{Check: "storage"}}, c.rollout().Waived)
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, []string{"1.34.3"}, c.kubelets())
	c.change(scheduler)
	c.untilReason(resources.ReasonCheckFalse)
}

func TestACheckThatARebootBreaksStopsTheRebootsUntilResumed(t *testing.T) {
	c := withPools(t, storageCheck, "", "")
	c.storage.rebuild = 50 * time.Second
	require.NoError(t, c.reboot(records.Reboot{Nodes: []string{"w1", "w2"}}))
	r := c.settle()
	assert.Equal(t, resources.PhaseFailed, r.Phase)
	assert.Contains(t, r.Reason, "check storage failed after the reboot of w1")
	assert.Equal(t, []string{"w1"}, c.rebooted)

	c.storage.rebuild = 0
	require.NoError(t, c.resume())
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase, "the check gets its timeout again")
}

func TestAFixForTheOnlyAPIServerNeedsNoCheck(t *testing.T) {
	for name, fix := range map[string]func(*cluster){
		"settings":  func(c *cluster) { c.change(apiServer) },
		"a release": func(c *cluster) { c.upgrade("1.32.9") },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1)
			c.patch(storageCheck)
			c.settle()
			c.node("n1").processes[apiServer].inject(crashes)
			c.run(5)
			fix(c)
			assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
			assert.True(t, c.serving())
		})
	}
}

func TestInvariantsHoldWhateverFailsUnderChecks(t *testing.T) {
	eachHistory(t, *seeds/3, func(_ *testing.T, c *cluster, roll func(int) int) {
		c.patch(storageCheck)
		c.settle()
		c.storage.rebuild = time.Duration(roll(3)) * 4 * time.Second
		choose(changes[:2], roll(3)).happen(c, roll(picks))
		c.run(roll(40))
		c.storage.broken = roll(2) == 0
		c.run(roll(50))
		c.suffer(roll)
	})
}
