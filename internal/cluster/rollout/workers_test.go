package rollout_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/probation"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// addWorkers joins running workers, with the settings that were last rolled out.
func (c *cluster) addWorkers(count int) {
	for range count {
		number := len(c.workers) + 1
		n := &node{name: fmt.Sprint("w", number), processes: map[config.ComponentName]*process{}}
		n.host.Node = &config.Node{Name: n.name, Role: config.RoleWorker, Address: netip.AddrFrom4([4]byte{198, 51, 100, byte(number)})}
		for _, name := range component.Of(n.host.Node) {
			record := probation.First(c.good().Settings(name), c.good().Number, n.host)
			record.Proven = true
			n.processes[name] = &process{record: record, behaviours: map[string]behaviour{}, age: startup, ready: true}
		}
		n.machine.served = c.state.Head.Number
		c.workers = append(c.workers, n)
		c.state.Members[n.name] = records.MemberOf(n.name, n.host.Node)
		c.report(n)
	}
}

// runTasks simulates the leader's tasks for one tick.
func (c *cluster) runTasks() map[rollout.Task]rollout.Result {
	results, ages := map[rollout.Task]rollout.Result{}, map[rollout.Task]int{}
	for _, task := range rollout.Tasks(c.state) {
		n, age := c.node(task.Node), c.tasks[task]+1
		ages[task] = age
		ready := n.processes[kubelet] != nil && n.processes[kubelet].ready && !n.unready
		switch {
		case !c.serving() && task.Stage == records.StageReleasing:
		case task.Stage == records.StageReleasing:
			n.cordoned, n.drained, results[task] = false, false, rollout.Result{}
		case c.serving() && task.Stage == records.StageVerifying && ready && (n.processes[kubelet].release().Version == task.Version || n.machine.report().BootID == task.BootID):
			results[task] = rollout.Result{}
		case c.serving() && task.Stage == records.StageDraining && (!n.blocked || !task.Drain.Enabled):
			n.cordoned, n.drained, results[task] = true, task.Drain.Enabled, rollout.Result{WasReady: ready}
		case age > stepTimeout:
			results[task] = rollout.Result{Err: errors.New("timed out while " + string(task.Stage))}
		case task.Stage == records.StageDraining:
			n.cordoned = true
		}
	}
	c.tasks = ages
	return results
}

func (c *cluster) checkNodeUpdates(d records.Decision) {
	updates := maps.Clone(c.state.NodeUpdates)
	var begins []string
	for node, update := range d.NodeUpdates {
		if _, begun := updates[node]; !begun && update != nil {
			begins = append(begins, node)
		}
		if delete(updates, node); update != nil {
			updates[node] = *update
		}
	}
	for _, node := range begins {
		c.checkBeginning(node, updates)
	}
	for _, n := range c.workers {
		_, inProgress := updates[n.name]
		c.holds("ends-somewhere", inProgress || !n.cordoned, "%s is cordoned, and nothing will undo that", n.name)
	}
}

func (c *cluster) checkWorkerStep(step plan.Step) {
	if step.Component != kubelet {
		return
	}
	for _, n := range c.nodes {
		server := n.processes[apiServer].release()
		c.holds("version-skew", step.To.Effective() <= server.Effective(), "a kubelet goes to %s while the API server on %s is %s", step.To, n.name, server)
	}
	if c.state.Head.Config.Proxy.Enabled && step.To.Version.Minor > step.From.Version.Minor {
		c.holds("version-skew", c.revisions[c.proxyFrom].Config.Kubernetes.Version.Minor >= step.To.Version.Minor, "a kubelet goes to %s before kube-proxy", step.To)
	}
	healthy := c.state.Reports[step.Node].Components[kubelet].Healthy
	c.holds("drained-first", c.node(step.Node).drained || !healthy || step.OnlyKeys() || len(c.workers) == 1 || !c.state.Head.Config.Rollout.Drain.Enabled,
		"the kubelet on %s is replaced under its pods", step.Node)
}

func withWorkers(t *testing.T, workers int) *cluster {
	c := newCluster(t, 3)
	c.addWorkers(workers)
	return c
}

func (c *cluster) kubelets() (versions []string) {
	for _, n := range c.workers {
		versions = append(versions, n.processes[kubelet].release().String())
	}
	return versions
}

func TestKubeletsFollowEachMinorOnceTheControlPlaneHasReachedIt(t *testing.T) {
	c := withWorkers(t, 2)
	c.upgrade("1.34.3")
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	c.checkEnd()
	assert.Equal(t, []string{"1.34.3", "1.34.3"}, c.kubelets())
}

func TestAHeldKubeletStaysUntilItIsReleased(t *testing.T) {
	c := withWorkers(t, 1)
	c.patch("kubelet: {version: 1.32.3}")
	c.upgrade("1.33.4")
	require.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, []string{"1.32.3"}, c.kubelets())

	c.patch("kubelet: {version: null}")
	require.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, []string{"1.33.4"}, c.kubelets())
}

func TestAsManyWorkersAreTakenAtOnceAsAllowed(t *testing.T) {
	c := withWorkers(t, 5)
	c.patch("rollout: {maxUnavailableWorkers: 3}")
	c.change(kubelet)
	c.untilTaken(1)
	assert.Len(t, c.state.NodeUpdates, 3)
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Len(t, c.taken, 5)
}

func TestAFailureAtOneWorkerReachesNoOther(t *testing.T) {
	for name, spoil := range map[string]func(*cluster){
		"the drain is blocked":  func(c *cluster) { c.node("w2").blocked = true },
		"the kubelet crashes":   func(c *cluster) { c.nextFault = crashes },
		"the Node is not Ready": func(c *cluster) { c.untilTaken(2); c.node("w2").unready = true },
	} {
		t.Run(name, func(t *testing.T) {
			c := withWorkers(t, 3)
			c.change(kubelet)
			c.untilTaken(1)
			c.run(startup + 1)
			spoil(c)
			require.Equal(t, resources.PhaseComplete, c.settle().Phase)
			c.checkEnd()

			failed := c.state.Rollouts[2]
			assert.Equal(t, resources.PhaseRolledBack, failed.Phase)
			assert.Equal(t, "w2", failed.Failure.Node)
			for _, step := range c.taken {
				assert.NotEqual(t, "w3", step.Node)
			}
		})
	}
}

func TestWithoutDrainingNoBudgetHoldsARolloutUp(t *testing.T) {
	c := withWorkers(t, 2)
	c.node("w1").blocked = true
	c.patch("rollout: {drain: {enabled: false}}")
	c.change(kubelet)
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Zero(t, c.state.Head.Undoes)
}

func TestTheOnlyNodeIsNotDrained(t *testing.T) {
	c := withWorkers(t, 1)
	c.node("w1").blocked = true
	c.change(kubelet)
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Zero(t, c.state.Head.Undoes)
}

func TestANodeThatWasNotReadyBeforeNeedNotBeAfterwards(t *testing.T) {
	c := withWorkers(t, 1)
	c.node("w1").unready = true // as without a network plugin
	c.change(kubelet)
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Zero(t, c.state.Head.Undoes)
}

func TestAPauseGivesADrainUp(t *testing.T) {
	c := withWorkers(t, 2)
	c.node("w1").blocked = true
	c.change(kubelet)
	c.until(func() bool { return c.node("w1").cordoned })
	require.NoError(t, c.pause())
	assert.Equal(t, resources.PhasePaused, c.settle().Phase)
	c.run(2)
	assert.False(t, c.node("w1").cordoned)
	assert.Empty(t, c.taken)
}

func TestAWorkerThatIsDownHoldsNothingUpAndCatchesUp(t *testing.T) {
	c := withWorkers(t, 2)
	c.powerOff(c.node("w1"))
	c.run(lease + 1)
	c.change(apiServer)
	c.change(kubelet)
	assert.Equal(t, []string{"w1"}, c.settle().Behind)
	assert.Len(t, c.taken, 4)

	c.powerOn()
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	c.checkEnd()
}

func TestAWorkerThatGoesDownInItsStepStopsTheRest(t *testing.T) {
	c := withWorkers(t, 2)
	c.change(kubelet)
	c.untilTaken(1)
	c.powerOff(c.node("w1"))
	r := c.settle()
	assert.Contains(t, r.Reason, "w1 went down in the middle of its step")
	assert.Len(t, c.taken, 1)
}

func TestAStaticPodsStepWaitsForItsMirrorPod(t *testing.T) {
	c := newCluster(t, 3)
	c.node("n1").unmirrored = true
	c.change(scheduler)
	c.until(func() bool { return c.rollout().Reason == "the mirror pod of kube-scheduler on n1 is not Ready yet" })
	assert.Len(t, c.taken, 1)

	c.until(func() bool { return c.state.Head.Undoes != 0 })
	assert.Contains(t, c.state.Rollouts[2].Failure.Reason, "no Ready mirror pod")
	c.node("n1").unmirrored = false
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
}

func TestOnlyStepsOfTheSameComponentAndTheEndWaitForAMirrorPod(t *testing.T) {
	c := newCluster(t, 1)
	c.node("n1").unmirrored = true
	c.change(scheduler)
	c.change(manager)
	c.until(func() bool { return strings.HasPrefix(c.rollout().Reason, "the mirror pod") })
	assert.Len(t, c.taken, 2)
	assert.Equal(t, resources.PhaseRolling, c.rollout().Phase)

	c.node("n1").unmirrored = false
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Zero(t, c.state.Head.Undoes)
}
