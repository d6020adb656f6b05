package rollout_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/window"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// The simulated clock starts on a Thursday at 00:00 UTC.
const nightly = "rollout: {windows: [{from: '02:00', to: '02:01', zone: Europe/Berlin}]}"

// untilTheWindow sets the clock to a few seconds before the end of the hold.
func (c *cluster) untilTheWindow() {
	c.t.Helper()
	c.untilReason(resources.ReasonWindowClosed)
	c.now = c.rollout().Hold.Until.Add(-3 * time.Second)
}

// checkWindow checks that a step which begins now is inside a window, or has a reason not to be.
func (c *cluster) checkWindow(node string, name config.ComponentName) {
	head := c.state.Head
	opens, err := window.Next(head.Config.Rollout.Windows.Items(), c.now)
	require.NoError(c.t, err)
	status, reported := c.state.Reports[node].Components[name]
	excused := head.Undoes != 0 || head.Reverts != 0 || slices.Contains(c.rollout().Waived, resources.Hold{}) || (reported && !status.Healthy)
	c.holds("inside-a-window", opens.Equal(c.now) || excused || c.onlyKeys(node, name), "%s on %s begins before %s", name, node, opens)
}

func TestStepsWaitForAWindowWithoutAWrite(t *testing.T) {
	c := withPools(t, nightly, "")
	c.upgrade("1.33.4")
	const opens = "the next maintenance window opens on Thu 1970-01-01 at 02:00 CET"
	assert.Equal(t, "wait: "+opens, c.outline()[0])
	c.run(20)
	assert.Contains(t, c.rollout().Reason, opens)
	assert.True(t, rollout.Holds(c.rollout()))
	assert.Equal(t, rollout.Outcome{Wake: time.Unix(3600, 0).UTC()}, c.decide())
	assert.Zero(t, c.snapshots, "the snapshot belongs in the window")

	c.untilTheWindow()
	c.untilTaken(1)
	assert.Equal(t, 1, c.snapshots)
}

func TestAStepThatHasBegunIsFinishedAfterTheWindow(t *testing.T) {
	c := withPools(t, nightly, "", "")
	c.change(kubelet)
	c.untilTheWindow()
	c.until(func() bool { return len(c.state.NodeUpdates) > 0 })
	c.now = c.now.Add(time.Minute)
	c.untilReason(resources.ReasonWindowClosed)
	assert.Equal(t, []string{"w1 Done", "w2 Pending"}, c.shown(c.state.Head.Number))
	assert.False(t, c.node("w1").cordoned)
}

func TestNoWayBackWaitsForAWindow(t *testing.T) {
	for name, goBack := range map[string]func(*cluster){
		"a failure": func(c *cluster) { c.node("w1").processes[kubelet].inject(crashes) },
		"an abort":  func(c *cluster) { require.NoError(t, c.abort()) },
		"a rollback": func(c *cluster) {
			next := rollout.Successor(c.state, c.good(), "operator", "rollback", c.now)
			next.Reverts = c.good().Number
			c.commit(records.Decision{Revision: next})
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := withPools(t, nightly, "", "")
			c.change(scheduler)
			c.change(kubelet)
			c.untilTheWindow()
			c.untilTaken(4)
			c.now = c.now.Add(time.Minute)
			c.untilReason(resources.ReasonWindowClosed)
			goBack(c)
			assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
			c.checkEnd()
			assert.Len(t, c.taken, 8)

			c.change(kubelet)
			c.untilReason(resources.ReasonWindowClosed)
		})
	}
}

func TestARollbackEndsThoughANodeThatItNeverChangedWaitsForAWindow(t *testing.T) {
	c := withPools(t, "{pools: [{name: main, kubelet: {config: {maxPods: 8}}}], "+nightly+"}", "", "")
	c.assign(c.node("w2"), "main")
	c.change(scheduler)
	c.untilReason(resources.ReasonWindowClosed)
	require.NoError(t, c.abort())
	c.untilReason(resources.ReasonWindowClosed)
	assert.Equal(t, c.state.Head.Number, c.state.Baseline.Revision)
	assert.Empty(t, c.taken)
}

func TestProceedOverrulesTheWindowsForOneRequest(t *testing.T) {
	c := withPools(t, nightly, "")
	c.upgrade("1.34.3")
	c.untilReason(resources.ReasonWindowClosed)
	require.NoError(t, c.proceed())
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	c.change(scheduler)
	c.untilReason(resources.ReasonWindowClosed)
}

func TestAFixForABrokenComponentNeedsNoWindow(t *testing.T) {
	c := withPools(t, nightly)
	c.node("n2").processes[scheduler].inject(crashes)
	c.run(5)
	c.change(scheduler)
	c.untilReason(resources.ReasonWindowClosed)
	assert.Equal(t, []string{"n2"}, c.touched())
}
