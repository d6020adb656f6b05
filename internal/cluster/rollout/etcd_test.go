package rollout_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	newEtcd     = "etcd: {version: 3.7.5}\n"
	soakingEtcd = newEtcd + "rollout: {soak: 5m}\n"
)

func (c *cluster) etcdMinors() (minors []versions.EtcdMinor) {
	for _, n := range c.nodes {
		minors = append(minors, n.processes[etcd].release().Etcd.Minor())
	}
	slices.Sort(minors)
	return minors
}

// checkEtcdMinors imitates etcd, which takes on a minor as soon as every member has run it.
func (c *cluster) checkEtcdMinors() {
	lowest := c.etcdMinors()[0]
	c.holds("version-skew", lowest >= c.etcdMinor, "a member goes back to etcd %s, and the cluster is at %s", lowest, c.etcdMinor)
	if c.count(func(n *node) bool { return n.processes[etcd].ready }) == len(c.nodes) {
		c.etcdMinor = lowest
	}
}

func (c *cluster) untilEtcdSoaks() {
	c.t.Helper()
	c.until(func() bool { return c.rollout().ReasonCode == resources.ReasonEtcdSoaking })
	require.Equal(c.t, []versions.EtcdMinor{6, 7, 7}, c.etcdMinors())
}

func TestEtcdsLastMemberMovesAfterTheSnapshotTheSoakAndEveryOtherStep(t *testing.T) {
	c := newCluster(t, 3)
	c.patch(soakingEtcd)
	outline := rollout.Outline(c.state, c.state.Head, rollout.Preview(c.state, rollout.Survey{}, c.state.Head), c.now)
	require.Len(t, outline, 4)
	assert.Equal(t, "3.6 to 3.7.5", outline[0].Change)
	assert.Contains(t, outline[2].Change, "soak etcd 3.7.5 for 5m")
	c.untilTaken(1)
	assert.Equal(t, 1, c.snapshots)
	c.untilEtcdSoaks()
	until := c.rollout().Hold.Until
	assert.Equal(t, 5*time.Minute, until.Sub(c.now))

	c.run(60)
	c.change(scheduler)
	c.untilEtcdSoaks()
	assert.Len(t, c.taken, 5, "another change goes on during the soak")
	assert.Equal(t, until, c.rollout().Hold.Until)
	c.untilTaken(6)
	assert.False(t, c.now.Before(until))
	assert.ErrorContains(t, c.abort(), "etcd's last member has moved to 3.7")
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	c.checkEnd()

	c.change(apiServer)
	c.nextFault = crashes
	c.settle()
	assert.NotZero(t, c.state.Head.Undoes)
	assert.Equal(t, []versions.EtcdMinor{7, 7, 7}, c.etcdMinors(), "a later rollback keeps the minor")
}

func TestAnUpgradeOfEtcdGoesBackUntilItsLastMemberMoves(t *testing.T) {
	for name, disturb := range map[string]func(*cluster){
		"aborted in the soak":     func(c *cluster) { c.untilEtcdSoaks(); require.NoError(c.t, c.abort()) },
		"the second member fails": func(c *cluster) { c.until(func() bool { return c.etcdMinors()[2] == 7 }); c.nextFault = crashes },
		"a member crashes in the soak": func(c *cluster) {
			c.untilEtcdSoaks()
			c.node(c.taken[0].Node).processes[etcd].inject(crashes)
		},
		"another step fails":     func(c *cluster) { c.untilEtcdSoaks(); c.change(scheduler); c.nextFault = crashes },
		"no snapshot":            func(c *cluster) { c.cannotSnapshot = true },
		"a member's old release": func(c *cluster) { c.nodes[2].etcdImage = version(c.t, "3.6.8") },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 3)
			c.patch(soakingEtcd)
			disturb(c)
			assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
			assert.NotZero(t, c.state.Head.Undoes)
			assert.Equal(t, []versions.EtcdMinor{6, 6, 6}, c.etcdMinors())
			assert.Zero(t, c.state.Baseline.EtcdSoaksSince, "the next upgrade soaks afresh")
			c.checkEnd()
		})
	}
}

func TestAFailureOfEtcdsLastMemberIsNotRolledBack(t *testing.T) {
	// A member that has never started returns to the old minor, which still works. One that has started cannot.
	for fault, want := range map[behaviour]versions.EtcdMinor{crashes: 6, idles: 7} {
		c := newCluster(t, 1)
		c.patch(soakingEtcd)
		c.nextFault = fault
		r := c.settle()
		assert.Equal(t, resources.PhaseFailed, r.Phase)
		assert.Contains(t, r.Reason, "no way back short of a restore")
		assert.Equal(t, []versions.EtcdMinor{want}, c.etcdMinors())
		clear(c.nodes[0].processes[etcd].behaviours)
		require.NoError(t, c.resume())
		assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
		c.checkEnd()
	}
}

func TestNoMemberMovesToANewMinorWhileAnotherIsUnhealthyOrJoining(t *testing.T) {
	for _, disturb := range []func(*cluster){
		func(c *cluster) { c.nodes[4].processes[etcd].inject(hangs) },
		func(c *cluster) { c.state.Members["late"] = records.Member{Name: "late"} },
	} {
		c := newCluster(t, 5)
		disturb(c)
		c.run(2)
		c.patch(newEtcd)
		assert.Equal(t, resources.PhaseWaiting, c.settle().Phase)
		assert.Empty(t, c.taken)
	}
}

func TestRemovingEtcdsLastOldMemberEndsTheWayBack(t *testing.T) {
	c := newCluster(t, 3)
	c.patch(soakingEtcd)
	c.untilEtcdSoaks()
	last := slices.IndexFunc(c.nodes, func(n *node) bool { return rollout.LastOldEtcd(c.state, n.name) })
	assert.EqualValues(t, 6, c.nodes[last].processes[etcd].release().Etcd.Minor())
	delete(c.state.Members, c.nodes[last].name)
	c.nodes = slices.Delete(c.nodes, last, last+1)
	c.etcdLeader = c.nodes[0].name
	assert.ErrorContains(t, c.abort(), "can only go on")
	assert.Equal(t, resources.PhaseComplete, c.settle().Phase)
	assert.EqualValues(t, 7, c.state.EtcdFloor)
}

func TestEtcdNeverGoesBackOnceItHasMovedWhateverHappens(t *testing.T) {
	for seed := range uint64(*seeds) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := newCluster(t, []int{1, 3, 5}[seed%3])
		c.logf("seed %d", seed)
		c.patch(newEtcd + "rollout: {soak: 5s}")
		for range 4 {
			c.run(random.IntN(12))
			[]func(){
				func() { _ = c.abort() }, func() { _ = c.proceed() }, func() { _ = c.resume() }, func() { c.change(scheduler) },
				func() { c.nextFault = crashes }, func() { c.nextFault = idles }, func() { c.leaderless = 3 },
			}[random.IntN(7)]()
		}
		c.settle()
		c.checkEnd()
	}
}

func TestNodesFetchAnEtcdThatIsNotTheLinkedOne(t *testing.T) {
	unset, linked, other := revisionOf(t, ""), revisionOf(t, "etcd: {version: "+versions.LinkedEtcd.String()+"}"), revisionOf(t, "etcd: {version: 3.5.21}")
	processes, pods, worker := kindsOfMember[0], kindsOfMember[1], kindsOfMember[2]
	assert.Equal(t, version(t, "3.5.21"), rollout.NeedsOf(other, processes, config.Overrides{}).Etcd)
	assert.Contains(t, rollout.NeedsOf(other, pods, config.Overrides{}).Images, "registry.k8s.io/etcd:3.5.21-0")
	for _, member := range kindsOfMember {
		assert.Equal(t, rollout.NeedsOf(unset, member, config.Overrides{}), rollout.NeedsOf(linked, member, config.Overrides{}))
		assert.Equal(t, member == worker, rollout.NeedsHash(unset, member) == rollout.NeedsHash(other, member))
	}
}
