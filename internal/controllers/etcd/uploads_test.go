package etcd

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/etcd/backup"
	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
	"github.com/skeg-project/skeg/pkg/config"
)

func TestPlanUpload(t *testing.T) {
	now, none := time.Now(), time.Time{}
	ago := func(minutes time.Duration) time.Time { return now.Add(-minutes * time.Minute) }
	head := &records.Revision{Summary: records.Summary{Number: 2}}
	head.Config.Etcd.Snapshots.Every = config.Duration(time.Hour)
	uploaded := records.BackupStatus{Since: ago(100), Taken: ago(50)}
	failed := func(at time.Time, revision int64) records.BackupStatus {
		status := uploaded
		status.Failure = records.BackupFailure{At: at, Revision: revision, Error: "refused"}
		return status
	}
	idle, existing, fresh := uploadPlan{}, uploadPlan{upload: true}, uploadPlan{upload: true, save: true}
	for name, test := range map[string]struct {
		status records.BackupStatus
		latest time.Time
		want   uploadPlan
	}{
		"new settings are tried at once":             {records.BackupStatus{Since: ago(1)}, ago(30), fresh},
		"a restored cluster waits for its schedule":  {records.BackupStatus{Since: ago(1), Restored: true}, none, idle},
		"and then uploads":                           {records.BackupStatus{Since: ago(60), Restored: true}, ago(0), existing},
		"a snapshot is uploaded once":                {uploaded, ago(50), idle},
		"a successor skips its older snapshot":       {uploaded, ago(55), idle},
		"a successor sends its newer snapshot":       {uploaded, ago(20), existing},
		"a failure is not retried at once":           {failed(now, 2), ago(1), uploadPlan{wait: uploadRetry}},
		"unless the configuration has changed":       {failed(now, 1), ago(1), existing},
		"a retry sends the same snapshot":            {failed(ago(2), 2), ago(3), existing},
		"a retry by a node without one takes one":    {failed(ago(2), 2), ago(55), fresh},
		"a clock that was ahead holds nothing back":  {records.BackupStatus{Since: ago(100), Taken: ago(-9999)}, ago(1), existing},
		"and its snapshot is not uploaded endlessly": {records.BackupStatus{Since: ago(100), Taken: ago(-9999)}, ago(-9999), idle},
	} {
		assert.Equal(t, test.want, planUpload(test.status, head, test.latest, now), name)
	}
}

func TestAnUploadErrorHoldsNoCredential(t *testing.T) {
	t.Setenv("AWS_SESSION_TOKEN", "token-0123456789")
	text := describeUploadError(errors.New("unknown key KEY0123456789 with token-0123456789"), config.Upload{AccessKeyID: "KEY0123456789"})
	assert.Contains(t, text, "unknown key")
	assert.NotContains(t, text, "0123456789")
}

// noResources is the runtime of a node that has taken no scheduled snapshot.
type noResources struct{ controller.Runtime }

func (noResources) Get(ctx context.Context, pointer resource.Pointer, _ ...state.GetOption) (resource.Resource, error) {
	return inmem.NewState(pointer.Namespace()).Get(ctx, pointer)
}

func TestUploadsToADirectoryFailUntilItExistsAndKeepOnlyTheNewest(t *testing.T) {
	t.Parallel()
	client, volume, identityFile := etcdtest.Start(t), filepath.Join(t.TempDir(), "volume"), filepath.Join(t.TempDir(), "backup.key")
	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(identityFile, []byte(identity.String()), 0o600))
	head := &records.Revision{Summary: records.Summary{Number: 1, Time: time.Now()}}
	head.Config.Name = "prod"
	head.Config.Etcd.Snapshots = config.Snapshots{
		Every: config.Duration(time.Nanosecond), Keep: 5, // a failure is retried after Every at the latest
		EncryptTo: config.ListOf(identity.Recipient().String()), Upload: config.Upload{URL: "file://" + volume, Keep: 1},
	}
	s, err := store.New(client, make([]byte, 32))
	require.NoError(t, err)
	require.NoError(t, s.Bootstrap(t.Context(), head))
	var following sync.WaitGroup
	following.Go(func() { assert.NoError(t, s.Follow(t.Context())) })
	t.Cleanup(following.Wait)
	archiver := newArchiver(t, client)
	archiver.Seed.CachedState.Head = head

	require.NoError(t, s.Hold(t.Context(), records.LockBackups, "n1", func(ctx context.Context, fence *store.Fence) error {
		u := uploader{store: s, fence: fence, archiver: archiver, node: "n1", log: zap.NewNop()}
		pass := func() (records.BackupStatus, error) {
			_, err := u.reconcile(ctx, reconcile.Runtime{Runtime: noResources{}})
			current, _ := s.Latest()
			return current.Backup, err
		}
		_, err := pass() // records the target
		require.NoError(t, err)
		status, err := pass()
		require.ErrorContains(t, err, "create or mount it")
		assert.True(t, status.Failing())
		assert.NoDirExists(t, volume)

		require.NoError(t, os.Mkdir(volume, 0o700))
		status, err = pass()
		require.NoError(t, err)
		assert.False(t, status.Failing())

		current, _ := s.Latest()
		path, err := archiver.Save(ctx, current)
		require.NoError(t, err)
		status, err = pass()
		assert.WithinDuration(t, snapshot.TakenOf(path), status.Taken, 0)
		assert.Empty(t, status.PruneError)
		return err
	}))
	files, err := os.ReadDir(volume)
	require.NoError(t, err)
	assert.Len(t, files, 1)
	opened, err := backup.Open(t.Context(), "file://"+volume, backup.Options{IdentityFiles: []string{identityFile}})
	require.NoError(t, err)
	defer opened.Close()
	assert.True(t, opened.Encrypted)
	assert.Equal(t, "prod", opened.Info.Cluster)
}
