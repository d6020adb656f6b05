package admin_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/etcd/admin"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
)

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), etcdtest.Patience)
	t.Cleanup(cancel)
	return ctx
}

func through(m *etcdtest.Member) admin.Client {
	return admin.Client{Client: m.Client(), Dial: etcdtest.Dial}
}

// await returns the members once they match want, such as "n1 n2:learner n3:unhealthy".
// If any member is healthy, it also waits for a leader.
func await(t *testing.T, etcd admin.Client, want string) []admin.Member {
	t.Helper()
	var members []admin.Member
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var err error
		members, err = etcd.Members(t.Context())
		require.NoError(c, err)
		var words []string
		for _, m := range members {
			word := m.Name
			if m.Learner {
				word += ":learner"
			}
			if !m.Healthy {
				word += ":unhealthy"
			}
			words = append(words, word)
		}
		require.Equal(c, want, strings.Join(words, " "))
		require.Equal(c, slices.ContainsFunc(members, func(m admin.Member) bool { return m.Healthy }), leader(members) >= 0)
	}, etcdtest.Patience, 20*time.Millisecond)
	return members
}

func leader(members []admin.Member) int {
	return slices.IndexFunc(members, func(m admin.Member) bool { return m.Leader })
}

func TestNodesThatJoinAtOnceTakeTurns(t *testing.T) {
	t.Parallel()
	ctx, etcd := patient(t), through(etcdtest.StartCluster(t, 1)[0])
	n2, n3 := etcdtest.NewMember(t, "n2"), etcdtest.NewMember(t, "n3")
	peers2, err := etcd.AddLearner(ctx, n2.Name, n2.PeerURL, nil)
	require.NoError(t, err)

	var peers3 string
	reasons, done := make(chan string, 100), make(chan error, 1)
	go func() {
		var err error
		peers3, err = etcd.AddLearner(ctx, n3.Name, n3.PeerURL, func(reason string) { reasons <- reason })
		close(reasons)
		done <- err
	}()
	assert.Contains(t, <-reasons, "another node is joining etcd: "+n2.PeerURL)

	n2.Join(peers2)
	require.NoError(t, etcd.Promote(ctx, n2.PeerURL))
	require.NoError(t, <-done)
	n3.Join(peers3)
	require.NoError(t, etcd.Promote(ctx, n3.PeerURL))
	assert.NoError(t, etcd.Promote(ctx, n3.PeerURL), "promoting a voter")
	for _, m := range await(t, etcd, "n1 n2 n3") {
		assert.NotEmpty(t, m.Version)
		assert.Positive(t, m.SizeInUse)
	}

	_, err = etcd.AddLearner(ctx, n2.Name, n2.PeerURL, nil)
	assert.ErrorIs(t, err, admin.ErrRefused)
	assert.ErrorContains(t, err, "already a voting member")
	_, err = etcd.AddLearner(ctx, n2.Name, etcdtest.NewMember(t, "n4").PeerURL, nil)
	assert.ErrorContains(t, err, "has that name")
}

func TestOnlyMembersAsksForEachMembersVoters(t *testing.T) {
	t.Parallel()
	etcd := through(etcdtest.StartCluster(t, 1)[0])
	assert.Equal(t, []string{"n1"}, await(t, etcd, "n1")[0].Voters)
	statuses, err := etcd.Statuses(patient(t))
	require.NoError(t, err)
	assert.True(t, statuses[0].Healthy)
	assert.Nil(t, statuses[0].Voters)
}

func TestAJoinThatDiesHarmsNothingAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	ctx, admin, n2 := patient(t), through(etcdtest.StartCluster(t, 1)[0]), etcdtest.NewMember(t, "n2")
	add := func() string {
		peers, err := admin.AddLearner(ctx, n2.Name, n2.PeerURL, nil)
		require.NoError(t, err)
		return peers
	}
	add()
	require.NoError(t, admin.Remove(ctx, n2.PeerURL), "a learner that never started")
	assert.ErrorContains(t, admin.Promote(ctx, n2.PeerURL), "not a member")

	add()
	first := await(t, admin, ":learner:unhealthy n1")[0].ID
	n2.Join(add())
	assert.Equal(t, first, await(t, admin, "n1 n2:learner")[1].ID, "an entry that never started is reused")

	n2.Stop()
	short, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	require.ErrorIs(t, admin.Promote(short, n2.PeerURL), context.DeadlineExceeded, "a dead learner must not become a voter")
	_, err := admin.Client.Put(ctx, "key", "value")
	require.NoError(t, err)

	require.NoError(t, os.RemoveAll(n2.Config.Dir))
	n2.Join(add())
	require.NoError(t, admin.Promote(ctx, n2.PeerURL))
	assert.NotEqual(t, first, await(t, admin, "n1 n2")[1].ID, "an entry that had started is replaced")
}

func TestALearnerJoinsWhileAnotherMemberHasNoName(t *testing.T) {
	t.Parallel()
	ctx, n1, absent, n3 := patient(t), etcdtest.NewMember(t, "n1"), etcdtest.NewMember(t, "n2"), etcdtest.NewMember(t, "n3")
	n1.Config.MaxLearners, n3.Config.MaxLearners = 2, 2
	n1.Start()
	admin := through(n1)
	_, err := admin.AddLearner(ctx, absent.Name, absent.PeerURL, nil)
	require.NoError(t, err)
	peers, err := admin.AddLearner(ctx, n3.Name, n3.PeerURL, nil)
	require.NoError(t, err)
	n3.Join(peers)
	await(t, admin, ":learner:unhealthy n1 n3:learner")
}

func TestLeadersAreRemovedDownToTheLastVoter(t *testing.T) {
	t.Parallel()
	ctx, nodes := patient(t), etcdtest.StartCluster(t, 3)
	for len(nodes) > 1 {
		var names []string
		for _, n := range nodes {
			names = append(names, n.Name)
		}
		i := leader(await(t, through(nodes[0]), strings.Join(names, " ")))
		going := nodes[i]
		nodes = slices.Delete(nodes, i, i+1)
		// As with a balancer, the client may reach the member that is removed, and then fails over to one that stays.
		admin := through(going)
		admin.Client.SetEndpoints(going.ClientURL, nodes[0].ClientURL)
		require.NoError(t, admin.Remove(ctx, going.PeerURL))
		assert.NoError(t, through(nodes[0]).Remove(ctx, going.PeerURL), "removing it again")
	}
	etcd := through(nodes[0])
	await(t, etcd, nodes[0].Name)
	assert.NoError(t, etcd.HandOver(ctx, nodes[0].PeerURL))
	err := etcd.Remove(ctx, nodes[0].PeerURL)
	assert.ErrorIs(t, err, admin.ErrRefused)
	assert.ErrorContains(t, err, "last voting member")
}

func TestWithOneOfThreeDeadOnlyThatOneCanBeRemoved(t *testing.T) {
	t.Parallel()
	ctx, nodes := patient(t), etcdtest.StartCluster(t, 3)
	etcd := through(nodes[0])
	nodes[2].Stop()
	assert.Contains(t, await(t, etcd, "n1 n2 n3:unhealthy")[2].Problem, "does not answer")

	err := etcd.Remove(ctx, nodes[1].PeerURL)
	assert.ErrorIs(t, err, admin.ErrRefused)
	assert.ErrorContains(t, err, "without n2 etcd would lose quorum, with 1 of 2 voting members healthy (n3: it does not answer")
	require.NoError(t, etcd.Remove(ctx, nodes[2].PeerURL))
	await(t, etcd, "n1 n2")
}

func TestWithoutQuorumMembersAreListedAndNoneCanBeRemoved(t *testing.T) {
	t.Parallel()
	ctx, nodes := patient(t), etcdtest.StartCluster(t, 3)
	etcd := through(nodes[0])
	nodes[1].Stop()
	nodes[2].Stop()
	assert.Equal(t, "it has no leader", await(t, etcd, "n1:unhealthy n2:unhealthy n3:unhealthy")[0].Problem)

	err := etcd.Remove(ctx, nodes[2].PeerURL)
	assert.ErrorContains(t, err, "restore a snapshot")
	assert.True(t, admin.NoQuorum(err), err)
	_, err = etcd.Client.Put(clientv3.WithRequireLeader(ctx), "key", "value")
	assert.True(t, admin.NoQuorum(err), err)
}

func TestHandOverMovesLeadershipOnlyFromTheLeader(t *testing.T) {
	t.Parallel()
	ctx, nodes := patient(t), etcdtest.StartCluster(t, 3)
	admin := through(nodes[0])
	old := leader(await(t, admin, "n1 n2 n3"))
	require.NoError(t, admin.HandOver(ctx, nodes[old].PeerURL))
	next := leader(await(t, admin, "n1 n2 n3"))
	assert.NotEqual(t, old, next)
	require.NoError(t, admin.HandOver(ctx, nodes[old].PeerURL))
	assert.Equal(t, next, leader(await(t, admin, "n1 n2 n3")))

	// Leadership goes round, each time avoiding the member that has just had it.
	for range nodes {
		require.NoError(t, admin.HandOver(ctx, nodes[next].PeerURL, nodes[old].PeerURL))
		third := leader(await(t, admin, "n1 n2 n3"))
		require.NotContains(t, []int{old, next}, third)
		old, next = next, third
	}
	require.NoError(t, admin.HandOver(ctx, nodes[next].PeerURL, nodes[0].PeerURL, nodes[1].PeerURL, nodes[2].PeerURL))
	assert.NotEqual(t, next, leader(await(t, admin, "n1 n2 n3")), "with no better choice")
}

func TestDefragmentingLiftsNoSpaceOnlyWhenThereIsRoom(t *testing.T) {
	t.Parallel()
	ctx, n1 := patient(t), etcdtest.NewMember(t, "n1")
	n1.Config.QuotaBackendBytes = 4 << 20
	n1.Start()
	admin := through(n1)
	var err error
	for i := 0; err == nil; i++ {
		_, err = admin.Client.Put(ctx, fmt.Sprint("key", i), strings.Repeat("x", 64<<10))
	}
	require.ErrorIs(t, err, rpctypes.ErrNoSpace)
	// With half the quota, the database is full however tightly its pages are packed.
	n1.Stop()
	n1.Config.QuotaBackendBytes /= 2
	n1.Start()
	admin = through(n1)
	const formerMember = 42
	_, err = pb.NewMaintenanceClient(admin.Client.ActiveConnection()).Alarm(ctx,
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: formerMember, Alarm: pb.AlarmType_NOSPACE})
	require.NoError(t, err)

	require.NoError(t, admin.Defragment(ctx, await(t, admin, "n1")[0]))
	full := await(t, admin, "n1")[0]
	assert.Equal(t, []string{"NOSPACE"}, full.Alarms)
	assert.False(t, full.WorthDefragmenting())

	deleted, err := admin.Client.Delete(ctx, "key", clientv3.WithPrefix())
	require.NoError(t, err)
	_, err = admin.Client.Compact(ctx, deleted.Header.Revision, clientv3.WithCompactPhysical())
	require.NoError(t, err)
	require.NoError(t, admin.Defragment(ctx, full))
	after := await(t, admin, "n1")[0]
	assert.Empty(t, after.Alarms)
	assert.Less(t, after.Size, full.Size/2)
	_, err = admin.Client.Put(ctx, "key", "value")
	assert.NoError(t, err)
}

func TestDefragmentingIsWorthItOnlyWhenItPays(t *testing.T) {
	const mib = 1 << 20
	noSpace := []string{"NOSPACE"}
	for name, test := range map[string]struct {
		member admin.Member
		want   bool
	}{
		"large and half free":  {admin.Member{Size: 100 * mib, SizeInUse: 50 * mib}, true},
		"large and in use":     {admin.Member{Size: 100 * mib, SizeInUse: 51 * mib}, false},
		"small":                {admin.Member{Size: 99 * mib, SizeInUse: mib}, false},
		"a learner":            {admin.Member{Size: 100 * mib, SizeInUse: mib, Learner: true}, false},
		"full, with room":      {admin.Member{Size: 10 * mib, SizeInUse: 8 * mib, Quota: 10 * mib, Alarms: noSpace}, true},
		"full, without":        {admin.Member{Size: 10 * mib, SizeInUse: 10 * mib, Quota: 10 * mib, Alarms: noSpace}, false},
		"the quota was raised": {admin.Member{Size: 10 * mib, SizeInUse: 10 * mib, Quota: 20 * mib, Alarms: noSpace}, true},
	} {
		assert.Equal(t, test.want, test.member.WorthDefragmenting(), name)
	}
}

func TestNoQuorumRecognisesBothFormsOfEtcdsErrors(t *testing.T) {
	for _, err := range []error{rpctypes.ErrNoLeader, rpctypes.ErrGRPCNoLeader, rpctypes.ErrTimeout, rpctypes.ErrGRPCTimeoutDueToLeaderFail} {
		assert.True(t, admin.NoQuorum(fmt.Errorf("write: %w", err)), err)
	}
	for _, err := range []error{nil, errors.New("other"), context.DeadlineExceeded, rpctypes.ErrCompacted, rpctypes.ErrGRPCUnhealthy} {
		assert.False(t, admin.NoQuorum(err), err)
	}
}
