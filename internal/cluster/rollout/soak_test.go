package rollout_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/addons/builtin"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const emulated = "1.33.4 emulating 1.32"

// runProofs imitates the leader's controller. A pass takes no time unless a node is off, and fails on an instance that idles.
func (c *cluster) runProofs(wanted *rollout.SoakProof) {
	if wanted == nil {
		c.verdict = rollout.SoakVerdict{}
	}
	if wanted == nil || !wanted.Due || slices.ContainsFunc(wanted.Servers, func(name string) bool { return c.node(name).off }) {
		return
	}
	c.passes++
	c.verdict = rollout.SoakVerdict{Of: *wanted, Began: c.now, Ended: c.now}
	for _, name := range wanted.Servers {
		if c.node(name).processes[apiServer].behaviour() == idles {
			c.verdict.Failure = &resources.Failure{Node: name, Component: apiServer, Reason: "it does nothing"}
		}
	}
}

// checkSoak checks that the way back stays open until the soak's time is up and the proofs have passed.
func (c *cluster) checkSoak(d records.Decision) {
	head := c.state.Head
	if head == nil || !head.Soaks() {
		return
	}
	c.holds("undo-loses-nothing", d.MinorFloor == 0 && rollout.CanReturn(c.state, head.SoakFrom), "the floor rises in a soak")
	if next := d.Revision; next != nil && !next.Soaks() && next.Config.Kubernetes.Version.Minor > head.SoakFrom.Minor {
		until := rollout.SoakStatus(c.state.Baseline, head).Until
		c.holds("success-is-true", head.Config.Rollout.SkipProofs || !c.verdict.Began.Before(until), "the soak ends with no proof since %s", until)
	}
}

// soaking returns a cluster of three nodes and a worker, which has just begun to soak 1.33.4 for an hour.
func soaking(t *testing.T, to string) *cluster {
	c := newCluster(t, 3)
	c.addWorkers(1)
	c.patch("rollout: {soak: 1h}")
	c.settle()
	c.upgrade(to)
	c.untilSoaking()
	return c
}

// untilSoaking runs until the head has been rolled out in a soak, and the proofs have passed.
func (c *cluster) untilSoaking() resources.Soak {
	c.t.Helper()
	c.untilReason(resources.ReasonUpgradeSoaking)
	c.run(3)
	return *c.rollout().Soak
}

func (c *cluster) untilTheSoakEnds() { c.now = c.rollout().Soak.Until.Add(-3 * time.Second) }

// releases returns the different releases of the API servers, controller managers and schedulers.
func (c *cluster) releases() (releases []string) {
	for _, n := range c.nodes {
		for _, name := range []config.ComponentName{apiServer, manager, scheduler} {
			releases = append(releases, n.processes[name].release().String())
		}
	}
	slices.Sort(releases)
	return slices.Compact(releases)
}

func (c *cluster) endsAt(version string) {
	c.t.Helper()
	require.Equal(c.t, resources.PhaseComplete, c.settle().Phase)
	c.checkEnd()
	assert.Equal(c.t, []string{version}, c.releases())
	assert.Equal(c.t, []string{version}, c.kubelets())
	assert.Zero(c.t, c.state.Baseline.Soak)
}

func TestAMinorStaysEmulatedForItsSoak(t *testing.T) {
	c := soaking(t, "1.33.4")
	soak := *c.rollout().Soak
	assert.Equal(t, time.Hour, soak.Until.Sub(soak.Began))
	assert.Equal(t, []string{emulated}, c.releases())
	assert.Equal(t, []string{"1.32.3"}, c.kubelets())
	assert.Contains(t, c.state.Baseline.Builtins[builtin.Proxy], "kube-proxy:v1.32.3")
	assert.True(t, rollout.Holds(c.rollout()))
	assert.NotEmpty(t, c.state.Baseline.Soak.Snapshot)

	written := c.rollout().Advanced
	c.run(11 * 60)
	assert.Equal(t, 3, c.passes, "the proofs run at once, and every five minutes")
	c.newLeader()
	c.run(5)
	assert.Equal(t, 4, c.passes)
	assert.Equal(t, soak, *c.rollout().Soak)
	assert.Equal(t, written, c.rollout().Advanced)
	assert.True(t, c.decide().Empty())

	c.untilTheSoakEnds()
	c.endsAt("1.33.4")
	assert.Equal(t, 2, c.snapshots, "one before the upgrade, and one before the way back closes")
}

func TestChangesDuringASoakAreRolledOutAndOutliveAnAbort(t *testing.T) {
	c := soaking(t, "1.33.4")
	before := c.state.Baseline.Soak
	for _, name := range []config.ComponentName{etcd, apiServer, kubelet} {
		c.change(name)
		assert.Equal(t, "go on soaking Kubernetes 1.33.4 until "+before.Began.Add(time.Hour).Format(time.RFC3339), rollout.Outline(c.state, c.successor("plan"), nil, c.now)[0].Change)
		assert.Equal(t, c.state.Head.Number, c.untilSoaking().RolledOut)
	}
	require.NoError(t, c.reboot(records.Reboot{}))
	c.untilSoaking()
	c.join()
	c.until(func() bool { return len(rollout.Remaining(c.state)) == 0 })
	c.untilSoaking()
	assert.Len(t, c.rebooted, 4)
	assert.Equal(t, before, c.state.Baseline.Soak)
	assert.Equal(t, []string{emulated}, c.releases())
	assert.Equal(t, []string{"1.32.3"}, c.kubelets())
	assert.Contains(t, rollout.NeedsOf(c.state.Head, c.state.Members["n4"], config.Overrides{}).Servers, version(t, "1.32.3"))

	kept := c.state.Head.Config
	kept.Kubernetes.Version = version(t, "1.32.3")
	require.NoError(t, c.abort())
	c.endsAt("1.32.3")
	assert.Equal(t, kept, c.state.Head.Config)
}

func TestAChangeThatFailsOrIsAbortedDuringASoakIsUndoneAlone(t *testing.T) {
	for name, spoil := range map[string]func(c *cluster){
		"fails":         func(c *cluster) { c.change(apiServer); c.nextFault = crashes },
		"patch release": func(c *cluster) { c.upgrade("1.33.6"); c.nextFault = idles },
		"is aborted": func(c *cluster) {
			c.change(apiServer)
			c.untilTaken(len(c.taken) + 2)
			require.NoError(c.t, c.abort())
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := soaking(t, "1.34.3")
			good, before := c.state.Head, c.state.Baseline.Soak
			spoil(c)
			c.untilSoaking()
			assert.Equal(t, good.Number+1, c.state.Head.Undoes)
			assert.Equal(t, good.Config, c.state.Head.Config)
			assert.Equal(t, good.RemainingVersions, c.state.Head.RemainingVersions)
			assert.Equal(t, before, c.state.Baseline.Soak)
			assert.Equal(t, []string{emulated}, c.releases())

			require.NoError(t, c.abort())
			c.endsAt("1.32.3")
		})
	}
}

func TestAFaultDuringASoakRollsTheUpgradeBack(t *testing.T) {
	for says, fault := range map[string]behaviour{"keeps exiting": crashes, "not healthy for 10s": hangs, "it does nothing": idles} {
		t.Run(says, func(t *testing.T) {
			c := soaking(t, "1.33.4")
			c.change(scheduler)
			failed := c.untilSoaking().RolledOut
			c.node("n2").processes[apiServer].inject(fault)
			c.endsAt("1.32.3")
			assert.Contains(t, c.state.Rollouts[failed].Failure.Reason, says)
			assert.Nil(t, c.state.Rollouts[failed].Soak)
			assert.NotEmpty(t, c.state.Head.Config.Scheduler.Env)
		})
	}
}

func TestAFaultDuringASoakMayPauseInstead(t *testing.T) {
	c := soaking(t, "1.33.4")
	c.patch("rollout: {onFailure: pause}")
	c.untilSoaking()
	c.node("n2").processes[manager].inject(crashes)
	assert.Equal(t, resources.PhasePaused, c.settle().Phase)
	require.Error(t, c.proceed())
	require.NoError(t, c.abort())
	c.endsAt("1.32.3")
}

func TestASoakOutlastsAPowerCutAndWaitsForEveryNode(t *testing.T) {
	c := soaking(t, "1.33.4")
	c.powerOff(c.node("n3"))
	c.untilTheSoakEnds()
	c.run(60)
	assert.Equal(t, resources.ReasonNodeDown, c.rollout().ReasonCode)
	require.ErrorContains(t, c.proceed(), "n3 is down")
	require.NoError(t, rollout.CheckAbort(c.state))
	c.powerOn()
	c.endsAt("1.33.4")
}

func TestASoakGoesOnWithoutAWorkerThatIsBehind(t *testing.T) {
	c := soaking(t, "1.33.4")
	c.powerOff(c.workers[0])
	c.run(2 * lease)
	c.change(kubelet)
	c.untilSoaking()
	written := c.rollout().Advanced
	c.run(60)
	assert.Equal(t, []string{c.workers[0].name}, c.rollout().Behind)
	assert.Equal(t, written, c.rollout().Advanced)
}

func TestASoakEndsOnlyInAWindow(t *testing.T) {
	c := soaking(t, "1.33.4")
	c.patch(`rollout: {windows: [{from: "05:00", to: "06:00"}]}`)
	c.untilSoaking()
	require.NoError(t, c.proceed())
	c.untilReason(resources.ReasonWindowClosed)
	assert.True(t, rollout.Soaking(c.state))
	require.NoError(t, c.proceed())
	c.endsAt("1.33.4")
}

func TestTheEndOfASoakNeedsAFreshPass(t *testing.T) {
	c := soaking(t, "1.33.4")
	c.node("n1").processes[apiServer].behaviours[c.node("n1").processes[apiServer].record.Current.Pod.Hash] = idles
	require.NoError(t, c.proceed())
	c.endsAt("1.32.3")
}

func TestAFailureJustAfterTheSoakStillRollsTheUpgradeBack(t *testing.T) {
	c := soaking(t, "1.33.4")
	c.cannotSnapshot = true
	require.NoError(t, c.proceed())
	c.endsAt("1.32.3")
}

func TestTheLengthOfASoakCanBeChanged(t *testing.T) {
	c := soaking(t, "1.33.4")
	began := c.rollout().Soak.Began
	c.patch("rollout: {soak: 2h}")
	assert.Equal(t, began.Add(2*time.Hour), c.untilSoaking().Until)
	c.patch("rollout: {soak: null}")
	c.endsAt("1.33.4")
}

func TestAnotherPatchReleaseSoaksAfresh(t *testing.T) {
	c := soaking(t, "1.33.4")
	c.upgrade("1.33.6")
	asked := c.now
	assert.True(t, c.untilSoaking().Began.After(asked))
	assert.Equal(t, []string{"1.33.6 emulating 1.32"}, c.releases())
	assert.Equal(t, 1, c.snapshots)
}

func TestEachMinorSoaks(t *testing.T) {
	c := soaking(t, "1.33.4")
	began := c.rollout().Soak.Began
	next := c.successor("plan")
	require.NoError(t, rollout.SetVersion(next, rollout.Route(c.state, version(t, "1.34.3"), nil)))
	var holds []string
	for _, step := range rollout.Outline(c.state, next, rollout.Preview(c.state, c.survey(), next), c.now) {
		if step.Kind == resources.StepHold {
			holds = append(holds, step.Change)
		}
	}
	require.Len(t, holds, 2)
	assert.Contains(t, holds[0], "go on soaking Kubernetes 1.33.4")
	assert.Contains(t, holds[1], "soak Kubernetes 1.34.3 for 1h")

	c.upgrade("1.34.3")
	assert.Equal(t, began, c.untilSoaking().Began)
	require.NoError(t, c.proceed())
	c.until(func() bool { return c.state.Baseline.Soak.Version == version(t, "1.34.3") })
	assert.Equal(t, []string{"1.34.3 emulating 1.33"}, c.releases())
	assert.Equal(t, versions.Minor(33), c.state.MinorFloor)
	require.NoError(t, c.abort())
	c.endsAt("1.33.4")
}

func TestACheckThatStaysFalseDuringASoakRollsTheUpgradeBack(t *testing.T) {
	c := soaking(t, "1.33.4")
	c.patch(storageCheck)
	soak := c.untilSoaking()
	assert.True(t, c.decide().Checks.Relaxed)

	c.storage.broken = true
	c.untilReason(resources.ReasonCheckFalse)
	c.storage.broken = false
	assert.Equal(t, soak, c.untilSoaking(), "a check that recovers in time costs nothing")

	c.untilTheSoakEnds()
	c.now = c.now.Add(-10 * time.Second)
	c.storage.broken = true
	c.endsAt("1.32.3")
	assert.Equal(t, "storage", c.state.Rollouts[soak.RolledOut].Failure.Check)
}

func TestACheckThatIsWaivedStaysSoThroughTheSoak(t *testing.T) {
	c := soaking(t, "1.33.4")
	c.storage.broken = true
	c.patch(storageCheck)
	c.untilReason(resources.ReasonCheckFalse)
	require.NoError(t, c.proceed())
	c.change(scheduler)
	c.untilSoaking()
	c.untilTheSoakEnds()
	c.endsAt("1.33.4")
}
