package rollout_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/resources"
)

// storedResources is how many resources a simulated rewrite goes through, one in each tick.
const storedResources = 3

var (
	readable    = records.Leftover{Resource: "widgets.example.com", Kind: "Widget", Count: 3, APIVersions: []string{"example.com/v1"}, Names: []string{"shop/a"}, Reason: "it is frozen"}
	removedIn34 = records.Leftover{Resource: "deviceclasses.resource.k8s.io", Kind: "DeviceClass", Count: 1, APIVersions: []string{"resource.k8s.io/v1alpha3"}, Names: []string{"gpu"}}
)

// storedObjects are Kubernetes' objects in etcd.
type storedObjects struct {
	// refused is what a rewrite leaves, if its Count is set.
	refused records.Leftover
	// visited counts the resources that rewrites have gone through.
	visited int
}

// runRewrite takes the leader's rewrite one resource further than its stored checkpoint.
func (c *cluster) runRewrite() *records.Rewrite {
	task := rollout.RewriteTask(c.state)
	if task == nil {
		return nil
	}
	run := *task
	if run.Error = ""; !c.serving() {
		// Like the leader's rewriter, it tries again for a while, and then gives up.
		run.Error, run.Ended = "no API server answers", c.now.Sub(run.Began) > 2*stepTimeout*time.Second
		return &run
	}
	for _, n := range c.nodes {
		release := n.processes[apiServer].release()
		c.holds("version-skew", (release.Emulate == 0 || task.Request != 0) && release.Effective() == task.Minor, "objects are rewritten for %s while an API server is %s", task.Minor, release)
	}
	c.objects.visited++
	run.Rewritten++
	run.Resource, run.Ended = fmt.Sprint("resource", run.Rewritten), run.Rewritten == storedResources
	if run.Ended && c.objects.refused.Count > 0 {
		run.Left = []records.Leftover{c.objects.refused}
	}
	return &run
}

func (c *cluster) checkRewrite(d records.Decision) {
	rewrites := c.state.Rewrites
	if d.Rewrites != nil {
		rewrites = *d.Rewrites
	}
	for _, r := range d.Rollouts {
		c.holds("success-is-true", r.Phase != resources.PhaseComplete || r.ReasonCode == resources.ReasonObjectsLeft || rewrites.Last.Revision != r.Revision || !rewrites.Last.Failed() || r.Revision != c.state.Head.Number,
			"revision %d is complete, and does not say that its rewrite has left objects", r.Revision)
	}
	if d.Baseline != nil && c.state.Head != nil && !slices.ContainsFunc(c.nodes, func(n *node) bool { return n.machine.old }) {
		minor := versions.MinorOf(d.Baseline.Version)
		c.holds("success-is-true", minor == versions.MinorOf(c.state.Baseline.Version) || rewrites.Last.Minor == minor, "%s counts as rolled out before its rewrite", minor)
	}
}

// askForRewrite does nothing if the API would refuse.
func (c *cluster) askForRewrite() {
	if c.state.Head.Soaks() || c.state.Head.Rotation.Active() {
		return
	}
	next := c.successor("rewrite")
	next.Rewrite = next.Number
	c.commit(records.Decision{Revision: next})
}

// rewrites returns the states of a rollout's rewrites, as the API shows them.
func (c *cluster) rewrites(revision int64) (states []resources.StepState) {
	for _, step := range rollout.Detailed(c.state, c.state.Rollouts[revision]).Steps {
		if step.Kind == resources.StepRewrite {
			states = append(states, step.State)
		}
	}
	return states
}

// plannedRewrites returns the places of the rewrites in the head's plan.
func (c *cluster) plannedRewrites() (places []int) {
	for n, step := range rollout.Outline(c.state, c.state.Head, rollout.Preview(c.state, c.survey(), c.state.Head), c.now) {
		if step.Kind == resources.StepRewrite {
			places = append(places, n)
		}
	}
	return places
}

func TestEachMinorEndsWithARewrite(t *testing.T) {
	c := newCluster(t, 1)
	c.upgrade("1.34.3")
	assert.Equal(t, []int{6, 13}, c.plannedRewrites())
	c.untilTaken(1)
	assert.Equal(t, []resources.StepState{resources.StepPending}, c.rewrites(2))
	c.until(func() bool { return c.objects.visited == 1 })
	assert.Equal(t, []resources.StepState{resources.StepRunning}, c.rewrites(2))
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, []resources.StepState{resources.StepDone, resources.StepDone}, append(c.rewrites(2), c.rewrites(3)...))
	assert.Equal(t, 2*storedResources, c.objects.visited)
	c.checkEnd()
}

func TestOtherChangesRewriteNothing(t *testing.T) {
	c := newCluster(t, 1)
	c.upgrade("1.32.9")
	assert.Empty(t, c.plannedRewrites())
	c.settle()
	c.upgrade("1.33.4")
	c.untilTaken(len(c.taken) + 2)
	require.NoError(t, c.abort())
	c.settle()
	assert.Zero(t, c.state.Rewrites)
}

func TestARewriteGoesOnThroughAPauseAndARequestForTheNextMinor(t *testing.T) {
	c := newCluster(t, 3)
	c.upgrade("1.33.4")
	c.until(func() bool { return c.objects.visited == 1 })
	require.NoError(t, c.pause())
	c.run(5)
	assert.Equal(t, 1, c.objects.visited)
	require.NoError(t, c.resume())
	c.until(func() bool { return c.objects.visited == 2 })
	c.upgrade("1.34.3")
	c.until(func() bool { return c.state.Head.Config.Kubernetes.Version.Minor == 34 })
	assert.Equal(t, storedResources, c.objects.visited)
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
}

func TestReadableLeftoversFailARequestButNoUpgrade(t *testing.T) {
	c := withWorkers(t, 1)
	c.objects.refused = readable
	c.upgrade("1.34.3")
	r := c.settle()
	require.Equal(t, resources.PhaseComplete, r.Phase)
	assert.Equal(t, resources.ReasonObjectsLeft, r.ReasonCode)
	assert.Contains(t, r.Reason, "widgets.example.com shop/a and 2 more, stored as example.com/v1 (it is frozen)")
	assert.Equal(t, version(t, "1.34.3"), c.state.Baseline.Version, "1.34 can read what 1.33's rewrite has left")
	c.checkEnd()

	c.askForRewrite()
	require.Equal(t, resources.PhaseFailed, c.settle().Phase)
	c.addWorkers(1)
	r = c.settle()
	assert.Equal(t, resources.PhaseFailed, r.Phase)
	assert.Equal(t, resources.ReasonObjectsLeft, r.ReasonCode)
	assert.Equal(t, component.Release{Version: version(t, "1.34.3")}, c.workers[1].processes[kubelet].release(), "a new worker still catches up")
	assert.Equal(t, 3*storedResources, c.objects.visited)

	c.objects.refused = records.Leftover{}
	require.NoError(t, c.resume())
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, []resources.StepState{resources.StepFailed, resources.StepDone}, c.rewrites(4))
	assert.False(t, c.state.Rewrites.Last.Failed())
}

func TestAnUpgradeStopsBeforeAMinorThatCannotReadTheLeftovers(t *testing.T) {
	c := newCluster(t, 1)
	c.objects.refused = removedIn34
	c.upgrade("1.34.3")
	assert.Contains(t, c.settle().Reason, "1.34.3 may not be able to read them")
	c.change(scheduler)
	assert.Equal(t, resources.ReasonObjectsLeft, c.settle().ReasonCode)
	assert.EqualValues(t, 33, c.state.MinorFloor)

	c.objects.refused = records.Leftover{}
	c.askForRewrite()
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.EqualValues(t, 34, c.state.MinorFloor)
}

func TestAnOlderDaemonLetsAnUpgradeGoOnButNotARequest(t *testing.T) {
	c := newCluster(t, 3)
	c.nodes[2].machine.old = true
	c.run(1)
	c.upgrade("1.34.3")
	assert.Empty(t, c.plannedRewrites())
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Zero(t, c.objects.visited)
	assert.NotNil(t, c.state.Rewrites.Open, "health tells of it")
	c.checkEnd()

	c.askForRewrite()
	assert.Equal(t, resources.ReasonUnknownStep, c.settle().ReasonCode)
	c.nodes[2].machine.old = false
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, storedResources, c.objects.visited)
	assert.Nil(t, c.state.Rewrites.Open)
}

func TestAWorkerThatIsDownNeitherStopsARewriteNorHidesItsFailure(t *testing.T) {
	c := withWorkers(t, 1)
	c.powerOff(c.workers[0])
	c.objects.refused = readable
	c.upgrade("1.33.4")
	c.askForRewrite()
	assert.Equal(t, resources.ReasonObjectsLeft, c.settle().ReasonCode)
	assert.True(t, c.decide().Empty())

	c.objects.refused = records.Leftover{}
	require.NoError(t, c.resume())
	assert.Equal(t, []string{"w1"}, c.settle().Behind)
	assert.Equal(t, 2*storedResources, c.objects.visited)
}

func TestARewriteWithoutAnAPIServerWaitsAndThenFails(t *testing.T) {
	c := newCluster(t, 1)
	c.askForRewrite()
	c.untilReason(resources.ReasonRewriting)
	c.node("n1").processes[apiServer].inject(crashes)
	c.untilReason(resources.ReasonRewriteStalled)
	assert.Equal(t, resources.PhaseFailed, c.settle().Phase)
	c.checkEnd()
}

func TestNothingIsRewrittenUntilASoakHasEnded(t *testing.T) {
	c := newCluster(t, 1)
	c.patch("rollout: {soak: 1m}")
	c.settle()
	c.upgrade("1.33.4")
	assert.Len(t, c.plannedRewrites(), 1)
	c.until(func() bool { return rollout.Soaking(c.state) })
	c.change(scheduler)
	assert.Empty(t, c.plannedRewrites())
	c.run(20)
	assert.Zero(t, c.state.Rewrites)
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.Equal(t, storedResources, c.objects.visited)
}
