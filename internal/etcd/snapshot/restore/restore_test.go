package restore_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/etcd/admin"
	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/etcd/snapshot/restore"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
)

func save(t *testing.T, client *clientv3.Client) string {
	t.Helper()
	roots, err := pki.NewRoots(time.Now())
	require.NoError(t, err)
	path, err := snapshot.Save(t.Context(), t.TempDir(), 1, client, snapshot.Info{Cluster: "prod", Roots: roots})
	require.NoError(t, err)
	return path
}

func into(m *etcdtest.Member) restore.Options {
	return restore.Options{DataDir: m.Config.Dir, Name: m.Name, PeerURL: m.PeerURL, ClusterToken: "restored"}
}

func markEdited(ctx context.Context, client *clientv3.Client, info snapshot.Info) error {
	_, err := client.Put(ctx, "edited", info.Cluster)
	return err
}

func contents(t *testing.T, client *clientv3.Client) map[string]string {
	t.Helper()
	response, err := client.Get(t.Context(), "", clientv3.WithPrefix())
	require.NoError(t, err)
	values := map[string]string{}
	for _, kv := range response.Kvs {
		values[string(kv.Key)] = string(kv.Value)
	}
	return values
}

// saveUnderWrites writes key0 to key99 and then saves a snapshot. All the while it writes "left" and "right" in one transaction.
func saveUnderWrites(t *testing.T) (archive string, lastRevision int64) {
	t.Helper()
	nodes := etcdtest.StartCluster(t, 3)
	writer := nodes[0].Client()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for i := 0; ctx.Err() == nil; i++ {
			_, _ = writer.Txn(ctx).Then(clientv3.OpPut("left", fmt.Sprint(i)), clientv3.OpPut("right", fmt.Sprint(i))).Commit()
		}
	}()
	var beforeSave int64
	for i := range 100 {
		put, err := writer.Put(ctx, fmt.Sprint("key", i), fmt.Sprint(i))
		require.NoError(t, err)
		beforeSave = put.Header.Revision
	}
	archive = save(t, nodes[1].Client())
	last, err := writer.Put(ctx, "late", "lost")
	require.NoError(t, err)
	require.Greater(t, last.Header.Revision, beforeSave+1, "nothing was written while the snapshot was taken")
	stop()
	<-stopped
	return archive, last.Header.Revision
}

func TestASnapshotTakenUnderWritesBecomesAClusterThatCanGrow(t *testing.T) {
	t.Parallel()
	archive, lastRevision := saveUnderWrites(t)
	for _, edited := range []bool{false, true} {
		t.Run(fmt.Sprint("edited=", edited), func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), etcdtest.Patience)
			defer cancel()
			first, second := etcdtest.NewMember(t, "new1"), etcdtest.NewMember(t, "new2")
			options := into(first)
			if edited {
				options.Edit = markEdited
			}
			require.NoError(t, os.Mkdir(options.DataDir, 0o700))
			info, err := restore.Restore(ctx, snapshot.File(archive), options)
			require.NoError(t, err)
			assert.NoError(t, info.Roots.Validate())
			assert.NoDirExists(t, options.DataDir+".restoring")

			first.Start()
			client := first.Client()
			restored := contents(t, client)
			for i := range 100 {
				require.Equal(t, fmt.Sprint(i), restored[fmt.Sprint("key", i)])
			}
			assert.NotEmpty(t, restored["left"])
			assert.Equal(t, restored["left"], restored["right"])
			assert.NotContains(t, restored, "late")
			assert.Equal(t, edited, restored["edited"] == "prod")
			stale := <-client.Watch(ctx, "left", clientv3.WithRev(lastRevision))
			assert.ErrorIs(t, stale.Err(), rpctypes.ErrCompacted, "a watcher of the old cluster must list again")

			admin := admin.Client{Client: client, Dial: etcdtest.Dial}
			peers, err := admin.AddLearner(ctx, second.Name, second.PeerURL, nil)
			require.NoError(t, err)
			assert.Len(t, strings.Split(peers, ","), 2, "the old members are gone")
			second.Join(peers)
			require.NoError(t, admin.Promote(ctx, second.PeerURL))
			// The new member learns of its promotion a moment after the leader.
			joined := second.Client()
			require.EventuallyWithT(t, func(c *assert.CollectT) {
				_, err := joined.Get(ctx, "left")
				assert.NoError(c, err)
			}, etcdtest.Patience, 10*time.Millisecond)
			assert.Equal(t, restored, contents(t, joined))
		})
	}
}

func TestEditWorksOnAFullDatabaseWhileThePeerPortIsTaken(t *testing.T) {
	t.Parallel()
	old := etcdtest.Start(t)
	_, err := pb.NewMaintenanceClient(old.ActiveConnection()).Alarm(t.Context(),
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 42, Alarm: pb.AlarmType_NOSPACE})
	require.NoError(t, err)
	member := etcdtest.NewMember(t, "new1")
	taken, err := net.Listen("tcp", member.Config.ListenPeerUrls[0].Host)
	require.NoError(t, err)
	options := into(member)
	options.Edit = markEdited
	_, err = restore.Restore(t.Context(), snapshot.File(save(t, old)), options)
	require.NoError(t, errors.Join(err, taken.Close()))

	member.Start()
	assert.Equal(t, map[string]string{"edited": "prod"}, contents(t, member.Client()))
}

func TestAFailedRestoreLeavesThingsAsTheyWere(t *testing.T) {
	t.Parallel()
	archive, options := save(t, etcdtest.Start(t)), into(etcdtest.NewMember(t, "new1"))
	fails := func(archive string, o restore.Options, want string) {
		t.Helper()
		pattern := filepath.Join(filepath.Dir(o.DataDir), "*")
		before, _ := filepath.Glob(pattern)
		_, err := restore.Restore(t.Context(), snapshot.File(archive), o)
		assert.ErrorContains(t, err, want)
		after, _ := filepath.Glob(pattern)
		assert.Equal(t, before, after)
	}

	whole, err := os.ReadFile(archive)
	require.NoError(t, err)
	truncated := filepath.Join(t.TempDir(), "short.tar")
	require.NoError(t, os.WriteFile(truncated, whole[:len(whole)-1], 0o600))
	fails(truncated, options, "truncated")

	failing := options
	failing.Edit = func(context.Context, *clientv3.Client, snapshot.Info) error { return errors.New("no such revision") }
	fails(archive, failing, "no such revision")

	failing = options
	failing.PeerURL = "n1:2380"
	fails(archive, failing, "n1:2380")

	precious := filepath.Join(options.DataDir, "member")
	require.NoError(t, os.MkdirAll(precious, 0o700))
	fails(archive, options, "not empty")
	assert.DirExists(t, precious)
}
