package etcd

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/etcd/admin"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
	"github.com/skeg-project/skeg/pkg/resources"
)

func newArchiver(t *testing.T, client *clientv3.Client) *Archiver {
	roots, err := pki.NewRoots(time.Now())
	require.NoError(t, err)
	dir := statedir.Dir(t.TempDir())
	require.NoError(t, os.MkdirAll(dir.Scratch(), 0o700))
	return &Archiver{
		Admin: admin.Client{Client: client, Dial: etcdtest.Dial}, Dir: dir, Keys: func() pki.Keys { return pki.FirstKeys(roots) },
		Seed: statedir.Seed{ClusterID: "c0ffee", Roots: roots, CachedState: statedir.CachedState{Head: &records.Revision{}}},
	}
}

func TestTheSnapshotOfAnUpgradeIsKeptUntilTheUpgradeEnds(t *testing.T) {
	t.Parallel()
	archiver, state := newArchiver(t, etcdtest.Start(t)), records.NewClusterState()
	state.Head, state.Baseline.Revision = &records.Revision{}, 1
	state.Head.Config.Etcd.Snapshots.Keep = 1
	save := func() string {
		path, err := archiver.Save(t.Context(), state)
		require.NoError(t, err)
		return path
	}
	before := save()
	state.Rollouts[2] = resources.RolloutSpec{Revision: 2, Snapshot: "n1:" + before}
	scheduled := save()
	save()
	assert.FileExists(t, before)
	assert.NoFileExists(t, scheduled)

	state.Baseline.Revision = 2
	save()
	assert.NoFileExists(t, before)
}

func TestASnapshotAvoidsAMemberWhoseDataDiffers(t *testing.T) {
	t.Parallel()
	members := etcdtest.StartCluster(t, 3)
	archiver := newArchiver(t, members[0].Client())
	members[0].Server().KV().Put([]byte("key"), []byte("only-on-one-member"), 0) // bypasses raft
	_, err := archiver.Admin.Client.Put(t.Context(), "other", "on-every-member")
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		comparison, err := archiver.Admin.Compare(t.Context())
		return err == nil && len(comparison.Divergent) == 1
	}, etcdtest.Patience, 50*time.Millisecond)

	var archive bytes.Buffer
	require.NoError(t, archiver.Write(t.Context(), &archive))
	entries := tar.NewReader(&archive)
	for range 2 { // the database follows the description
		_, err = entries.Next()
		require.NoError(t, err)
	}
	decompressor, err := zstd.NewReader(entries)
	require.NoError(t, err)
	defer decompressor.Close()
	database, err := io.ReadAll(decompressor)
	require.NoError(t, err)
	assert.True(t, bytes.Contains(database, []byte("on-every-member")), "the snapshot lacks the cluster's data")
	assert.False(t, bytes.Contains(database, []byte("only-on-one-member")), "the snapshot is of the divergent member")
}
