package etcd

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/etcdadmin"
	"github.com/skeg-project/skeg/internal/etcdtest"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
)

// overQuota returns an etcd, n1, that has raised its alarm, and whose data has since been deleted and compacted.
func overQuota(t *testing.T) (context.Context, etcdadmin.Admin) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), etcdtest.Patience)
	t.Cleanup(cancel)
	n1 := etcdtest.NewMember(t, "n1")
	n1.Config.QuotaBackendBytes = 2 << 20
	n1.Start()
	admin := etcdadmin.Admin{Client: n1.Client(), Dial: etcdtest.Dial}
	var err error
	for i := 0; err == nil; i++ {
		_, err = admin.Client.Put(ctx, fmt.Sprint("key", i), strings.Repeat("x", 64<<10))
	}
	require.ErrorIs(t, err, rpctypes.ErrNoSpace)
	deleted, err := admin.Client.Delete(ctx, "key", clientv3.WithPrefix())
	require.NoError(t, err)
	_, err = admin.Client.Compact(ctx, deleted.Header.Revision, clientv3.WithCompactPhysical())
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		n1.Server().Backend().ForceCommit() // freed pages count from a later commit
		members, err := admin.Members(ctx)
		return err == nil && members[0].WorthDefragmenting()
	}, etcdtest.Patience, 10*time.Millisecond)
	return ctx, admin
}

func write(ctx context.Context, admin etcdadmin.Admin) error {
	_, err := admin.Client.Put(ctx, "key", "value")
	return err
}

func TestReliefLiftsTheAlarmOfItsOwnMemberOnly(t *testing.T) {
	ctx, admin := overQuota(t)
	require.NoError(t, relieve(ctx, admin, "n2", zap.NewNop()))
	require.ErrorIs(t, write(ctx, admin), rpctypes.ErrNoSpace)
	require.NoError(t, relieve(ctx, admin, "n1", zap.NewNop()))
	assert.NoError(t, write(ctx, admin))
}

func TestUpkeepDefragmentsOnlyWhileNothingRestarts(t *testing.T) {
	ctx, admin := overQuota(t)
	u, view := upkeep{admin: admin, log: zap.NewNop()}, store.NewView()
	view.Members["n1"] = store.Member{Name: "n1", Voter: true}
	view.Grants[store.Slot{Node: "n1", Component: config.ComponentScheduler}] = store.Grant{Serial: 1}
	require.NoError(t, u.defragment(ctx, view))
	require.ErrorIs(t, write(ctx, admin), rpctypes.ErrNoSpace)
	clear(view.Grants)
	require.NoError(t, u.defragment(ctx, view))
	assert.NoError(t, write(ctx, admin))
}

func TestFollowersAreDefragmentedFirstAndOnlyWhileAllAreHealthy(t *testing.T) {
	member := func(name string, leader, healthy bool, inUse int64) etcdadmin.Member {
		return etcdadmin.Member{Name: name, Leader: leader, Healthy: healthy, Size: 1 << 30, SizeInUse: inUse}
	}
	leader, follower := member("leader", true, true, 0), member("follower", false, true, 0)
	compact, down := member("compact", false, true, 1<<30), member("down", false, false, 1<<30)
	for _, test := range []struct {
		members []etcdadmin.Member
		want    string
	}{
		{[]etcdadmin.Member{leader, compact, follower}, "follower"},
		{[]etcdadmin.Member{compact, leader}, "leader"},
		{[]etcdadmin.Member{leader, follower, down}, ""},
		{[]etcdadmin.Member{compact}, ""},
	} {
		next, _ := nextToDefragment(test.members)
		assert.Equal(t, test.want, next.Name, test.members)
	}
}
