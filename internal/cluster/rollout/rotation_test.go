package rollout_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// keyWork simulates the leader's background task, which ends in the tick after it was asked for.
type keyWork struct {
	task       rollout.RotationTask
	err        error
	dependents []resources.KeyDependent
	// finished is the last phase whose work has succeeded.
	finished int64
}

func (w *keyWork) result() rollout.RotationResult {
	if w.task.Kind == rollout.FinishPhase && w.err == nil {
		w.finished = w.task.Since
	}
	return rollout.RotationResult{Task: w.task, Err: w.err, Dependents: w.dependents}
}

func (c *cluster) draftRotation(scope pki.Scope, hold bool) *records.Revision {
	next, from := c.successor("rotate"), pki.PublicKeys{}
	if r := c.state.Head.Rotation; r != nil {
		from = r.To
	}
	next.Rotation = next.Rotation.Begin(scope, from, pki.PublicKeys{ID: fmt.Sprint("keys-", next.Number)}, hold, next.Number, c.now)
	return next
}

func (c *cluster) rotate(scope pki.Scope, hold bool) error {
	if err := rollout.CheckRotation(c.state, scope); err != nil {
		return err
	}
	c.commit(records.Decision{Revision: c.draftRotation(scope, hold)})
	return nil
}

func (c *cluster) untilPhase(phase pki.Phase) {
	c.t.Helper()
	c.until(func() bool { return c.state.Head.Rotation.Phase == phase })
}

func (c *cluster) onlyKeys(node string, name config.ComponentName) bool {
	wanted := c.state.Head.ForPool(c.state.Members[node].Pool).Settings(name).Shape()
	return plan.Step{From: c.state.Reports[node].Components[name].Shape, To: wanted}.OnlyKeys()
}

// restartsOn counts the steps that a node has been granted, by component.
func (c *cluster) restartsOn(node string) map[config.ComponentName]int {
	counts := map[config.ComponentName]int{}
	for _, step := range c.taken {
		if step.Node == node {
			counts[step.Component]++
		}
	}
	return counts
}

// checkRotation checks a revision that moves the keys against what the nodes really run.
func (c *cluster) checkRotation(d records.Decision) {
	const invariant = "keys-outlive-their-data"
	if d.Revision == nil || c.state.Head == nil || d.Revision.Rotation == c.state.Head.Rotation {
		c.holds(invariant, !d.EndTokens, "tokens end in no new phase")
		return
	}
	was, is := c.state.Head.Rotation, d.Revision.Rotation
	c.holds(invariant, is != nil && is.Since == d.Revision.Number, "revision %d has an earlier revision's keys", d.Revision.Number)
	switch {
	case !was.Active():
		c.holds(invariant, is.Phase == pki.PhaseTrust, "a rotation begins with %s", is.Phase)
		return
	case is.Aborted != was.Aborted:
		c.holds(invariant, was.TrustsBoth() && is.To.ID == was.From.ID, "a rotation turns back in %s", was.Phase)
		c.holds(invariant, was.Phase == pki.PhaseTrust || is.Phase == pki.PhaseSign, "keys that have signed are dropped at once")
		return
	}
	c.holds(invariant, was.Phase == pki.PhaseTrust || c.keyWork.finished == was.Since, "%s ends before its work", was.Phase)
	waived := slices.Contains(c.rollout().Waived, resources.Hold{Keys: true})
	c.holds(invariant, was.Phase != pki.PhaseSign || !was.Hold || waived, "the hold is skipped")
	for _, n := range c.all() {
		excused := slices.Contains(c.workers, n) && (was.Phase != pki.PhaseSign || waived)
		for name, p := range n.processes {
			c.holds(invariant, excused || p.shape().Keys == was.ReloadOf(name).Revision, "%s ends before %s on %s has reloaded", was.Phase, name, n.name)
		}
	}
}

func TestARotationRestartsNoMoreThanItsScopeNeedsAndDrainsNothing(t *testing.T) {
	type restarts = map[config.ComponentName]int
	for scope, want := range map[pki.Scope]struct{ controlPlane, worker restarts }{
		pki.ScopeAll:               {restarts{etcd: 2, apiServer: 3, manager: 3, scheduler: 2}, restarts{kubelet: 2}},
		pki.ScopeCA:                {restarts{etcd: 2, apiServer: 3, manager: 2, scheduler: 2}, restarts{kubelet: 2}},
		pki.ScopeServiceAccountKey: {restarts{apiServer: 3, manager: 1}, restarts{kubelet: 1}},
		pki.ScopeEncryptionKey:     {restarts{apiServer: 3}, restarts{}},
	} {
		c := withWorkers(t, 2)
		c.workers[0].blocked, c.workers[1].blocked = true, true
		draft := c.draftRotation(scope, false)
		var planned, taken []string
		for _, step := range rollout.Outline(c.state, draft, rollout.Preview(c.state, c.survey(), draft), c.now) {
			planned = append(planned, step.Node+"/"+string(step.Component))
		}
		require.NoError(t, c.rotate(scope, false))
		c.settle()
		c.checkEnd()
		assert.Equal(t, &resources.Rotation{Scope: string(scope), Phase: "Done"}, c.rollout().Rotation)
		assert.Equal(t, want.controlPlane, c.restartsOn("n2"), scope)
		assert.Equal(t, want.worker, c.restartsOn("w1"), scope)
		for _, step := range c.taken {
			taken = append(taken, step.Node+"/"+string(step.Component))
		}
		assert.ElementsMatch(t, planned, taken, scope)
	}
}

func TestARotationWaitsForNoSoakWindowOrPause(t *testing.T) {
	c := withPools(t, "pools: [{name: canary, soak: 6h}, {name: main, paused: true}]", "canary", "main")
	c.patch(nightly)
	c.settle()
	began := c.now
	require.NoError(t, c.rotate(pki.ScopeAll, false))
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, 2, c.restartsOn("w2")[kubelet])
	assert.Less(t, c.now.Sub(began), time.Hour)
}

func TestNoRestartBeginsUntilEveryNodeThatIsUpHasThePhasesFiles(t *testing.T) {
	c := withWorkers(t, 1)
	require.NoError(t, c.rotate(pki.ScopeCA, false))
	c.workers[0].muted = lease
	c.run(lease - 1)
	assert.Equal(t, resources.ReasonKeysPending, c.rollout().ReasonCode)
	assert.Empty(t, c.taken)
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
}

func TestAHeldRotationWritesNothingTakesChangesAndProceeds(t *testing.T) {
	c := withWorkers(t, 1)
	require.NoError(t, c.rotate(pki.ScopeAll, true))
	assert.Equal(t, resources.ReasonKeysHeld, c.settle().ReasonCode)
	c.keyWork.task = rollout.RotationTask{} // a new leader
	assert.True(t, c.decide().Empty())
	assert.True(t, c.decide().Empty())

	c.change(scheduler)
	assert.Equal(t, resources.ReasonKeysHeld, c.settle().ReasonCode)
	c.nextFault = crashes
	c.change(manager)
	assert.Equal(t, resources.ReasonKeysHeld, c.settle().ReasonCode, "the change is undone, and the rotation is not")
	assert.False(t, c.state.Head.Rotation.Aborted)

	require.NoError(t, c.proceed())
	c.settle()
	c.checkEnd()
	assert.Equal(t, pki.PhaseDone, c.state.Head.Rotation.Phase)
}

func TestRetirementWaitsForWorkThatFailsForDependentsAndForWorkersThatAreDown(t *testing.T) {
	c := withWorkers(t, 2)
	require.NoError(t, c.rotate(pki.ScopeAll, false))
	c.powerOff(c.workers[1])
	c.keyWork.err = errors.New("a webhook refuses")
	assert.Equal(t, "a webhook refuses; skeg keeps trying", c.settle().Reason)

	c.keyWork.err, c.keyWork.dependents = nil, []resources.KeyDependent{{Kind: "Credential", Name: "ann"}, {Kind: "Secret", Name: "ci/token", Blocks: true}}
	r := c.settle()
	assert.Equal(t, resources.ReasonKeysInUse, r.ReasonCode)
	assert.Contains(t, r.Reason, "needed (Node, Secret);")
	assert.Equal(t, "ann", r.Rotation.Dependents[2].Name)

	c.powerOn()
	c.run(lease)
	r = c.settle()
	assert.Contains(t, r.Reason, "needed (Secret);")
	assert.NotContains(t, r.Reason, "ci/token", "readers see the reason")
	c.keyWork.dependents = nil
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
}

func TestARotationCanBeAbortedUntilTheOldKeysAreRetired(t *testing.T) {
	for _, phase := range []pki.Phase{pki.PhaseTrust, pki.PhaseSign} {
		c := withWorkers(t, 1)
		require.NoError(t, c.rotate(pki.ScopeAll, true))
		c.untilPhase(phase)
		c.untilTaken(len(c.taken) + 2)
		require.NoError(t, c.abort())
		assert.ErrorContains(t, c.abort(), "already on its way back")
		c.settle()
		c.checkEnd()
		assert.Equal(t, &resources.Rotation{Scope: "all", Phase: "Done", Aborted: true}, c.rollout().Rotation)
		assert.Empty(t, c.state.Head.Rotation.To.ID, "the first keys are back")
		if phase == pki.PhaseTrust {
			assert.Len(t, c.taken, 4, "only what had restarted does so again")
		}
	}
	c := newCluster(t, 3)
	require.NoError(t, c.rotate(pki.ScopeAll, false))
	c.untilPhase(pki.PhaseRetire)
	assert.ErrorContains(t, c.abort(), "can only go on")
}

func TestAFailedStepTurnsARotationBackOrStopsItOnceKeysAreRetired(t *testing.T) {
	for phase, aborted := range map[pki.Phase]bool{pki.PhaseTrust: true, pki.PhaseSign: true, pki.PhaseRetire: false} {
		c := newCluster(t, 3)
		require.NoError(t, c.rotate(pki.ScopeAll, false))
		c.untilPhase(phase)
		c.nextFault = crashes
		if r := c.settle(); !aborted {
			assert.Equal(t, resources.PhaseFailed, r.Phase)
			c.clearFaults(component.All...)
			require.NoError(t, c.resume())
			c.settle()
		}
		assert.Equal(t, &resources.Rotation{Scope: "all", Phase: "Done", Aborted: aborted}, c.rollout().Rotation, phase)
	}
}

func TestARollbackAfterARotationKeepsTheKeys(t *testing.T) {
	c := newCluster(t, 1)
	require.NoError(t, c.rotate(pki.ScopeAll, false))
	c.settle()
	assert.Same(t, c.state.Head.Rotation, rollout.Undo(c.state, c.revisions[1], "operator", "aborted", c.now).Rotation)
}

func TestARotationNeedsASettledClusterWithEveryControlPlaneNodeUp(t *testing.T) {
	assert.ErrorContains(t, newCluster(t, 2).rotate(pki.ScopeCA, false), "add a third")
	c := newCluster(t, 3)
	c.change(scheduler)
	assert.ErrorContains(t, c.rotate(pki.ScopeAll, false), "has not been rolled out")
	c.settle()
	c.powerOff(c.nodes[1])
	c.run(2 * lease)
	assert.ErrorContains(t, c.rotate(pki.ScopeAll, false), "n2 is down")
	c.powerOn()
	c.run(2 * lease)
	require.NoError(t, c.rotate(pki.ScopeAll, false))
	assert.ErrorContains(t, c.rotate(pki.ScopeAll, false), "under way")
}

func TestNoRotationBeginsWhileKubernetesOrEtcdSoaks(t *testing.T) {
	c := soaking(t, "1.33.4")
	assert.ErrorContains(t, c.rotate(pki.ScopeAll, false), "has not ended its soak")
	require.NoError(t, c.proceed())
	c.endsAt("1.33.4")

	c.patch(soakingEtcd)
	c.untilEtcdSoaks()
	assert.ErrorContains(t, c.rotate(pki.ScopeAll, false), "has not been rolled out")
	require.NoError(t, c.proceed())
	c.settle()

	require.NoError(t, c.rotate(pki.ScopeAll, false))
	c.endsAt("1.33.4")
	assert.Equal(t, pki.PhaseDone, c.state.Head.Rotation.Phase)
}

func TestACheckHoldsARotationAndItsWaiverLastsButLeavesTheHold(t *testing.T) {
	c := withPools(t, storageCheck, "")
	c.storage.broken = true
	require.NoError(t, c.rotate(pki.ScopeAll, true))
	c.untilReason(resources.ReasonCheckFalse)
	assert.Empty(t, c.taken)
	require.NoError(t, c.proceed())
	assert.Equal(t, resources.ReasonKeysHeld, c.settle().ReasonCode)
	require.NoError(t, c.proceed())
	c.settle()
	assert.Equal(t, &resources.Rotation{Scope: "all", Phase: "Done"}, c.rollout().Rotation)
}

func TestABrokenCheckTurnsARotationBackAndHoldsNoPhaseOfTheWayBack(t *testing.T) {
	c := withPools(t, storageCheck, "")
	require.NoError(t, c.rotate(pki.ScopeAll, false))
	c.untilPhase(pki.PhaseSign)
	c.breakStorageInStep(len(c.taken) + 1)
	c.until(func() bool { return c.state.Head.Rotation.Aborted })
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, &resources.Rotation{Scope: "all", Phase: "Done", Aborted: true}, c.rollout().Rotation)
}

// The API refuses upgrades and control-plane joins during a rotation.
func TestInvariantsHoldWhateverFailsDuringARotation(t *testing.T) {
	allowed := slices.DeleteFunc(slices.Concat(changes, commands, faults, faults[:4]), func(e event) bool {
		return slices.Contains([]string{"upgrade", "join", "the window closes for a while"}, e.name)
	})
	eachHistory(t, *seeds/3, func(_ *testing.T, c *cluster, roll func(int) int) {
		c.logf("%v", c.rotate(choose(pki.Scopes, roll(picks)), roll(3) == 0))
		for range 1 + roll(12) {
			c.run(roll(1 + 12*len(c.nodes)))
			e := choose(allowed, roll(len(allowed)))
			c.logf("event: %s", e.name)
			e.happen(c, roll(picks))
		}
		c.logf("a person mends everything")
		c.clearFaults(component.All...)
		c.run(stepTimeout + lease)
		c.unpausePools()
		for range 3 {
			c.logf("%v", c.resume())
			if c.settle().ReasonCode == resources.ReasonKeysHeld {
				c.logf("%v", c.proceed())
			}
		}
		c.checkEnd()
		c.holds("ends-somewhere", !c.state.Head.Rotation.Active() || len(c.nodes) == 2, "the rotation stays %s: %s", c.rollout().Phase, c.rollout().Reason)
	})
}
